import { fork } from 'node:child_process';
import { once } from 'node:events';
import { createRequire } from 'node:module';
import { SqliteBackend } from '../../../src/backends/sqlite/index.js';
import { CONTEXT } from './records.js';

// For `program.ts`, which runs on the Node that has the driver.
const { DRIVER, FILE } = process.env;
const load = createRequire(`${process.cwd()}/`);

export const file = FILE!;
export const isBuiltIn = DRIVER === 'node:sqlite';

/** With a busy timeout that would stop the event loop for a minute. */
export function open(options = {}, path = file) {
  const Database = isBuiltIn ? load('node:sqlite').DatabaseSync : load('better-sqlite3');
  return new Database(path, { timeout: 60_000, ...options });
}

export const valueOf = (database, sql) => Object.values(database.prepare(sql).get())[0];

export async function started(database = open(), options = {}, context = {}) {
  const backend = new SqliteBackend({ database, ...options });
  await backend.start({ ...CONTEXT, ...context });
  return backend;
}

/** Another process on the same file, in one of the roles of `peers.ts`. */
export function peer(role, ...args) {
  const child = fork(process.argv[1]!, ['peer', role, ...args], { stdio: 'pipe' });
  child.stderr!.pipe(process.stderr);
  let output = '';
  child.stdout!.on('data', (text) => (output += text));
  const lines = once(child, 'close').then(() => output.split('\n').slice(0, -1));
  return {
    /** All that it has printed, once it has ended. */
    lines,
    until: async (count) => {
      while (output.split('\n').length <= count) await once(child.stdout!, 'data');
    },
    go: () => child.send('go'),
    kill: () => (child.kill('SIGKILL'), lines),
  };
}
