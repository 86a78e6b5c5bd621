import assert from 'node:assert/strict';
import { execFile, execFileSync, spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, existsSync, readdirSync } from 'node:fs';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import pg from 'pg';
import { eventually } from './eventually.js';
import { findProgram, freePort } from './programs.js';

const DEBIAN = '/usr/lib/postgresql';
const VERSIONS = existsSync(DEBIAN) ? readdirSync(DEBIAN).sort((a, b) => +b - +a) : [];

export const POSTGRES = findProgram('postgres', ...VERSIONS.map((v) => join(DEBIAN, v, 'bin')));
export const PGBOUNCER = findProgram('pgbouncer');
export const INSTALL_POSTGRES = 'apt-get install postgresql';
export const INSTALL_PGBOUNCER = 'apt-get install postgresql pgbouncer';
/** Whether `sharedPostgres` can work. */
export const HAS_POSTGRES = Boolean(process.env.DATABASE_URL ?? POSTGRES);

export type PostgresServer = Awaited<ReturnType<typeof startPostgres>>;

/** Sends one statement over a connection of its own, and gives its rows. */
export async function queryOnce(url: string, text: string, values?: unknown[]): Promise<any[]> {
  const client = new pg.Client({ connectionString: url }).on('error', () => undefined);
  try {
    await client.connect();
    return (await client.query(text, values)).rows;
  } finally {
    await client.end();
  }
}

/** A temporary folder and the account that owns it. Neither server agrees to run as root. */
async function homeFor(name: string) {
  const cwd = await mkdtemp(join(tmpdir(), `idempotency-${name}-`));
  if (process.getuid?.() !== 0) return { cwd };
  const id = (flag: string) => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }));
  const [uid, gid] = [id('-u'), id('-g')];
  chownSync(cwd, uid, gid);
  return { cwd, uid, gid };
}

async function signal(child: ChildProcess, name: NodeJS.Signals) {
  if (child.kill(name)) await once(child, 'exit');
}

/** The server at DATABASE_URL, or a new one. Use a schema of your own, and never restart it. */
export async function sharedPostgres(): Promise<{ url: string; stop: () => Promise<void> }> {
  const url = process.env.DATABASE_URL;
  return url ? { url, stop: async () => undefined } : startPostgres();
}

/**
 * A server of the caller's own. `config` holds settings such as `fsync=on`. That one is off by
 * default, which loses nothing unless the machine itself goes down.
 */
export async function startPostgres({ config = [] }: { config?: string[] } = {}) {
  if (!POSTGRES) throw new Error(`postgres is missing. To get it: ${INSTALL_POSTGRES}`);
  const home = await homeFor('postgres');
  const port = await freePort();
  const url = `postgres://postgres@127.0.0.1:${port}/postgres`;
  await promisify(execFile)(
    join(dirname(POSTGRES), 'initdb'),
    ['-D', 'data', '-U', 'postgres', '-A', 'trust', '-E', 'UTF8', '--no-locale', '--no-sync'],
    home,
  );
  const settings = [
    `port=${port}`,
    'listen_addresses=127.0.0.1',
    'unix_socket_directories=',
    'max_connections=200',
    'fsync=off',
    ...config,
  ];
  let child: ChildProcess;
  // SIGQUIT ends every server process without a checkpoint. SIGKILL would orphan them.
  const killNow = () => child.kill('SIGQUIT');

  /** Starts the server again after `kill`, on the same port and data. */
  async function start() {
    const args = ['-D', 'data', ...settings.flatMap((setting) => ['-c', setting])];
    child = spawn(POSTGRES!, args, { ...home, stdio: 'ignore' });
    process.on('exit', killNow);
    await eventually(() => queryOnce(url, 'SELECT'), 60_000);
  }

  /** As a crash would: the next start has to recover from the log. */
  async function kill() {
    process.off('exit', killNow);
    await signal(child, 'SIGQUIT');
  }

  await start();
  return {
    port,
    url,
    query: (text: string, values?: unknown[]) => queryOnce(url, text, values),
    /** Changes a setting of the running server, and waits until new sessions have it. */
    async set(name: string, value: string) {
      await queryOnce(url, `ALTER SYSTEM SET ${name} = '${value}'`);
      await queryOnce(url, 'SELECT pg_reload_conf()');
      await eventually(async () =>
        assert.equal((await queryOnce(url, `SHOW ${name}`))[0][name], value),
      );
    },
    start,
    kill,
    async stop() {
      await kill();
      await rm(home.cwd, { recursive: true, force: true });
    },
  };
}

/** PgBouncer in transaction mode, in front of a server from `startPostgres`. */
export async function startPgBouncer(server: { port: number }, settings: string[] = []) {
  if (!PGBOUNCER) throw new Error(`pgbouncer is missing. To get it: ${INSTALL_PGBOUNCER}`);
  const home = await homeFor('pgbouncer');
  const port = await freePort();
  const url = `postgres://postgres@127.0.0.1:${port}/postgres`;
  const lines = [
    '[databases]',
    `postgres = host=127.0.0.1 port=${server.port} user=postgres`,
    '[pgbouncer]',
    'listen_addr = 127.0.0.1',
    `listen_port = ${port}`,
    'unix_socket_dir =',
    'auth_type = any',
    'pool_mode = transaction',
    // Together these make sure that nothing can rely on the state of a session.
    'server_round_robin = 1',
    'server_reset_query_always = 1',
    ...settings,
  ];
  await writeFile(join(home.cwd, 'pgbouncer.ini'), lines.join('\n'), { mode: 0o644 });
  const child = spawn(PGBOUNCER, ['pgbouncer.ini'], { ...home, stdio: 'ignore' });
  const killNow = () => child.kill('SIGKILL');
  process.on('exit', killNow);
  await eventually(() => queryOnce(url, 'SELECT'));
  return {
    port,
    url,
    async stop() {
      process.off('exit', killNow);
      await signal(child, 'SIGKILL');
      await rm(home.cwd, { recursive: true, force: true });
    },
  };
}
