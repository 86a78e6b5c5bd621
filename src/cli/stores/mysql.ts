import type * as Mysql from 'mysql2';
import { MysqlBackend } from '../../backends/mysql/mysql-backend.js';
import { poolOf } from '../../backends/mysql/pool.js';
import { createTables, migrationSql, missingTables } from '../../backends/mysql/schema.js';
import { tablesOfRecords } from '../../backends/mysql/schema.js';
import { withSession, type Session } from '../../backends/mysql/session.js';
import { LOCATION_CHECKS, Tables, type Location } from '../../backends/mysql/tables.js';
import type { Arguments } from '../arguments.js';
import { badUsage } from '../failure.js';
import { DatabaseStore, nameFrom, type SchemaState } from './database-store.js';
import { loadDriver } from './driver.js';
import type { Store } from './store.js';
import type { StoreUrl } from './url.js';

/** What a login may need of the URL's query. */
const DRIVER_PARAMETERS = ['ssl', 'allowPublicKeyRetrieval', 'serverPublicKey'];

function locationFrom(args: Arguments): Location {
  return { table: nameFrom(args, 'table', LOCATION_CHECKS.table) };
}

export function sqlFor(args: Arguments): string {
  return migrationSql(locationFrom(args));
}

class MysqlStore extends DatabaseStore {
  readonly backend: MysqlBackend;
  private readonly tables: Tables;

  constructor(
    private readonly pool: Mysql.Pool,
    given: Location,
    private readonly timeoutMs: number,
  ) {
    const tables = new Tables(given.table);
    super('table', tables.recordsName);
    this.tables = tables;
    this.backend = new MysqlBackend({ pool, ...given });
    this.backend.useTimeout(timeoutMs);
  }

  close(): void {
    void this.backend.stop();
    this.pool.end(() => undefined);
  }

  protected async schemaState(): Promise<SchemaState> {
    const missing = await this.use((session) => missingTables(session, this.tables));
    if (missing.includes(this.tables.recordsName)) return 'missing';
    return missing.length > 0 ? 'incomplete' : 'ready';
  }

  protected async hasAnyRecord(): Promise<boolean> {
    // A deleted record leaves a row with expires_at = 0, until the clean-up.
    const anyRecord = `SELECT 1 FROM ${this.tables.records} WHERE expires_at > 0 LIMIT 1`;
    return (await this.use((session) => session.read(anyRecord))).length > 0;
  }

  protected async otherLocations(): Promise<string[]> {
    const others = (await this.use(tablesOfRecords)).filter((it) => it !== this.tables.recordsName);
    return others.map((table) => `--table '${table}'`);
  }

  protected migrate(): Promise<void> {
    return this.use((session) => createTables(session, this.tables));
  }

  private use<Result>(work: (session: Session) => Promise<Result>): Promise<Result> {
    return withSession(poolOf(this.pool)!, this.timeoutMs, work);
  }
}

/** Prisma's and the mysql client's ways to ask for TLS. The driver would ignore them, and send in the clear. */
function tlsFrom(query: URLSearchParams): Mysql.SslOptions | undefined {
  const mode = (
    query.get('ssl-mode') ??
    query.get('sslmode') ??
    query.get('sslaccept')
  )?.toLowerCase();
  if (query.get('ssl') === 'true') return {};
  if (!mode || /^(disable|prefer)/.test(mode)) return undefined;
  return { rejectUnauthorized: !/^(require|accept_invalid_certs)/.test(mode) };
}

export function connectMysql(url: StoreUrl, args: Arguments, timeoutMs: number): Store {
  const location = locationFrom(args);
  const uri = new URL(url.parts);
  if (uri.pathname.length <= 1) {
    badUsage('The URL names no database. Write it as mysql://user:password@host:3306/database.');
  }
  const query = new URLSearchParams(uri.search);
  const ssl = tlsFrom(query);
  const socketPath = query.get('socketPath') ?? query.get('socket');
  // The driver warns of each parameter that it does not know, such as Prisma's connection_limit.
  uri.search = '';
  for (const name of DRIVER_PARAMETERS) {
    if (query.has(name)) uri.searchParams.set(name, query.get(name)!);
  }
  const { createPool } = loadDriver('mysql2').driver as typeof Mysql;
  const pool = createPool({
    uri: uri.href,
    password: url.password,
    connectTimeout: timeoutMs,
    connectionLimit: 3,
    ...(ssl && { ssl }),
    ...(socketPath && { socketPath }),
  });
  return new MysqlStore(pool, location, timeoutMs);
}
