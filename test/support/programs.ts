import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { createServer, type AddressInfo } from 'node:net';
import { delimiter, join } from 'node:path';

/** The path of a program on PATH, or in a folder where its package puts it. */
export function findProgram(name: string, ...folders: string[]) {
  return [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin', ...folders]
    .map((folder) => join(folder, name))
    .find((path) => existsSync(path));
}

export async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}
