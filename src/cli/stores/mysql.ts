import type * as Mysql from 'mysql2';
import { MysqlBackend } from '../../backends/mysql/mysql-backend.js';
import { poolOf } from '../../backends/mysql/pool.js';
import { createTables, migrationSql, missingTables } from '../../backends/mysql/schema.js';
import { tablesOfRecords } from '../../backends/mysql/schema.js';
import { withSession, type Session } from '../../backends/mysql/session.js';
import { LOCATION_CHECKS, Tables, type Location } from '../../backends/mysql/tables.js';
import type { Arguments } from '../arguments.js';
import { badUsage, Failure } from '../failure.js';
import { loadDriver } from './driver.js';
import type { Store } from './store.js';
import type { StoreUrl } from './url.js';

function locationFrom(args: Arguments): Location {
  const table = args.text('table');
  const { accepts, expected } = LOCATION_CHECKS.table;
  if (table && !accepts(table)) badUsage(`--table must be ${expected}.`);
  return { table };
}

export function sqlFor(args: Arguments): string {
  return migrationSql(locationFrom(args));
}

class MysqlStore implements Store {
  readonly backend: MysqlBackend;
  readonly location: string;
  private readonly tables: Tables;

  constructor(
    private readonly pool: Mysql.Pool,
    given: Location,
    private readonly timeoutMs: number,
  ) {
    this.backend = new MysqlBackend({ pool, ...given });
    this.backend.useTimeout(timeoutMs);
    this.tables = new Tables(given.table);
    this.location = `table ${this.tables.recordsName}`;
  }

  async check(): Promise<void> {
    const [missing] = await this.missing();
    if (!missing) return;
    if (missing === this.tables.partsName) {
      throw new Failure(
        'failed',
        `The table ${missing} is missing, or the user has no right on it. Run the subcommand migrate first. The app can keep running.`,
      );
    }
    const remedy =
      (await this.elsewhere()) ??
      "Check the database in the URL, and the user's rights. If the app has never run on it, the subcommand migrate makes the table.";
    throw new Failure('failed', `The database has no ${this.location} for records. ${remedy}`);
  }

  async checkEmptiness(): Promise<string | undefined> {
    // A record that was deleted keeps a row that has expired at 0, until the clean-up.
    const anyRecord = `SELECT 1 FROM ${this.tables.records} WHERE expires_at > 0 LIMIT 1`;
    if ((await this.use((session) => session.read(anyRecord))).length > 0) return undefined;
    const remedy = (await this.elsewhere()) ?? 'If the app has had calls, check the URL.';
    return `The ${this.location} has no record, not even a finished one. ${remedy}`;
  }

  async planMigration(): ReturnType<NonNullable<Store['planMigration']>> {
    const effect = (await this.missing()).includes(this.tables.recordsName)
      ? `The tables will be created. ${(await this.elsewhere()) ?? ''}`.trim()
      : 'The tables will be brought up to this release. Every record stays.';
    const run = async (): Promise<undefined> => {
      await this.use((session) => createTables(session, this.tables));
    };
    return { effect, run };
  }

  close(): void {
    void this.backend.stop();
    this.pool.end(() => undefined);
  }

  private use<Result>(work: (session: Session) => Promise<Result>): Promise<Result> {
    return withSession(poolOf(this.pool)!, this.timeoutMs, work);
  }

  private missing(): Promise<string[]> {
    return this.use((session) => missingTables(session, this.tables));
  }

  private async elsewhere(): Promise<string | undefined> {
    const others = (await this.use(tablesOfRecords)).filter((it) => it !== this.tables.recordsName);
    const choices = others.map((table) => `--table '${table}'`).join(' or ');
    return choices ? `There is another table for records: try ${choices}.` : undefined;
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
  if (!ssl && query.has('ssl')) uri.searchParams.set('ssl', query.get('ssl')!);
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
