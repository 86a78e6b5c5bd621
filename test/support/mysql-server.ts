import { execFile, spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir, userInfo } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { createConnection } from 'mysql2/promise';
import { eventually } from './eventually.js';
import { findProgram, freePort } from './programs.js';
import { toolPath } from './tools.js';

const MARIADBD = findProgram('mariadbd');
// Debian's mysqld is a link to MariaDB's server.
const MYSQLD =
  [toolPath('mysql/bin/mysqld')].find(existsSync) ?? (MARIADBD ? undefined : findProgram('mysqld'));

export const FLAVOURS = {
  mysql: {
    name: 'MySQL',
    program: MYSQLD,
    install: `micromamba create -p ${toolPath('mysql')} -c conda-forge mysql-server=8.4`,
    initialise: [MYSQLD, '--initialize-insecure'],
    settings: ['--mysqlx=OFF', '--skip-log-bin', '--innodb-redo-log-capacity=32M'],
  },
  mariadb: {
    name: 'MariaDB',
    program: MARIADBD,
    install: 'apt-get install mariadb-server-core',
    initialise: [findProgram('mariadb-install-db'), '--auth-root-authentication-method=normal'],
    settings: [],
  },
};

export type Flavour = keyof typeof FLAVOURS;
export type MysqlServer = Awaited<ReturnType<typeof startMysql>>;

/** Sends one statement over a connection of its own, and gives its rows. */
export async function queryOnce(url: string, text: string, values?: any[]): Promise<any[]> {
  const connection = await createConnection(url);
  try {
    return (await connection.query(text, values))[0] as any[];
  } finally {
    connection.destroy();
  }
}

/** A server of the caller's own, with the empty database `app`. `config` holds flags such as `--read-only`. */
export async function startMysql(flavour: Flavour, { config = [] }: { config?: string[] } = {}) {
  const { program, install, initialise, settings } = FLAVOURS[flavour];
  if (!program) throw new Error(`${flavour} is missing. To get it: ${install}`);
  const home = await mkdtemp(join(tmpdir(), `idempotency-${flavour}-`));
  const port = await freePort();
  const root = `mysql://root@127.0.0.1:${port}`;
  const url = `${root}/app`;
  const common = ['--no-defaults', `--user=${userInfo().username}`, `--datadir=${home}/data`];
  await promisify(execFile)(initialise[0]!, [...common, initialise[1]!]);
  let child: ChildProcess;
  const killNow = () => child.kill('SIGKILL');

  /** Starts the server again after `kill`, on the same port and data. */
  async function start() {
    const place = [`--port=${port}`, '--bind-address=127.0.0.1', `--socket=${home}/socket`];
    const lean = ['--performance-schema=OFF', '--max-connections=300'];
    child = spawn(program!, [...common, ...place, ...lean, ...settings, ...config], {
      stdio: 'ignore',
    });
    process.on('exit', killNow);
    await eventually(() => queryOnce(root, 'SELECT 1'), 60_000);
  }

  /** As a crash would: the next start has to recover from the log. */
  async function kill() {
    process.off('exit', killNow);
    if (killNow()) await once(child, 'exit');
  }

  await start();
  await queryOnce(root, 'CREATE DATABASE app');
  return {
    port,
    url,
    query: (text: string, values?: any[]) => queryOnce(url, text, values),
    start,
    kill,
    async stop() {
      await kill();
      await rm(home, { recursive: true, force: true });
    },
  };
}
