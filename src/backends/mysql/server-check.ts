import type { BackendContext } from '../../core/backend.js';
import { objectTo } from '../shared/start-up-checks.js';
import type { Session } from './session.js';
import { MIN_PACKET_BYTES } from './sql.js';

/** The server's variables by name. One that it does not have is absent. */
export type Variables = Readonly<Record<string, string | undefined>>;

/** Only MariaDB has it, and only since 2024. */
export const SNAPSHOT_ISOLATION = 'innodb_snapshot_isolation';

const NAMES = [
  'version',
  'max_allowed_packet',
  'innodb_flush_log_at_trx_commit',
  'log_bin',
  'sync_binlog',
  SNAPSHOT_ISOLATION,
];

async function readVariables(session: Session): Promise<Variables> {
  // One at a time, because SHOW takes no LIMIT that would override a sql_select_limit.
  const rows = [];
  for (const name of NAMES) rows.push(...(await session.readText(`SHOW VARIABLES LIKE '${name}'`)));
  return Object.fromEntries(rows) as Variables;
}

/** Older servers have no NOWAIT or SKIP LOCKED. */
function checkVersion({ version = '' }: Variables): void {
  const [major = 0, minor = 0] = version.split('.').map(Number);
  if (version.includes('MariaDB') ? major * 100 + minor >= 1006 : major >= 8) return;
  throw new Error(
    `MysqlBackend needs MySQL 8 or MariaDB 10.6, or a later one, but the server is ${version}.`,
  );
}

function checkPacketSize({ max_allowed_packet: size }: Variables): void {
  if (!(Number(size) < MIN_PACKET_BYTES)) return;
  throw new Error(
    `The server's max_allowed_packet is ${size}, too small for a batch of results. Set it to ${MIN_PACKET_BYTES} or more.`,
  );
}

/** The settings with which the server confirms a commit before it is on disk. No session can change them. */
function unsafeSettings(variables: Variables): string[] {
  const unsafe = [];
  const flush = variables['innodb_flush_log_at_trx_commit'];
  if (flush === '0' || flush === '2') unsafe.push('innodb_flush_log_at_trx_commit');
  // Recovery rolls back a commit that the binary log lacks.
  if (variables['log_bin'] === 'ON' && variables['sync_binlog'] !== '1') unsafe.push('sync_binlog');
  return unsafe;
}

/** Throws if the backend cannot work on the server, or could lose records in production. */
export async function checkServer(session: Session, context: BackendContext): Promise<Variables> {
  const variables = await readVariables(session);
  checkVersion(variables);
  checkPacketSize(variables);
  const unsafe = unsafeSettings(variables);
  if (unsafe.length === 0) return variables;
  const found = unsafe.map((name) => `${name} = ${variables[name]}`).join(' and ');
  const remedy = unsafe.map((name) => `${name} = 1`).join(' and ');
  const message = `With ${found}, a crash of the database can lose the last claims, and their work would run again. Set ${remedy} on the server.`;
  objectTo(message, context);
  return variables;
}
