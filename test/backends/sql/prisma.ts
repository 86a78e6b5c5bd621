import { execFile } from 'node:child_process';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

/** Writes the client for the `schema.prisma` beside the module `from`. */
export function generateClient(from: string) {
  const cli = createRequire(import.meta.url).resolve('prisma/build/index.js');
  const schema = fileURLToPath(new URL('schema.prisma', from));
  // Generating needs no schema engine. Naming one keeps the command from downloading it.
  const env = { PRISMA_SCHEMA_ENGINE_BINARY: process.execPath, CHECKPOINT_DISABLE: '1' };
  return promisify(execFile)(process.execPath, [cli, 'generate', '--schema', schema], {
    env: { ...process.env, ...env },
  });
}
