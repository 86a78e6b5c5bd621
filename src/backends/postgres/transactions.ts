import type { Pool, PoolClient } from 'pg';
import { TransactionEscaped } from '../../core/backend.js';
import type { BackendContext, IsolationLevel, OpenTransaction } from '../../core/backend.js';
import type { TransactionLimit, Transactions } from '../../core/backend.js';
import type { Slots } from '../shared/slots.js';
import { slotsFor } from '../sql/pool-slots.js';
import {
  announceCommit,
  checkPoolSize,
  ENDED,
  NO_RESULT,
  queryIn,
  transact,
} from '../sql/transact.js';
import type { RowQuery } from '../sql/transact.js';
import { DEFAULT_STALL_MS, type Body } from '../sql/transaction-adapter.js';
import { breakOff } from './break-off.js';
import type { PostgresCarrier } from './carrier.js';
import { ClientFinder, EndWatch } from './end-watch.js';
import { isPooled, refuseBehindEnd } from './late-queries.js';
import type { Names } from './names.js';
import { pgAdapter } from './pg-adapter.js';
import type { PostgresBackendOptions } from './postgres-backend.js';
import { CURRENT_ROLES, OTHER_ROLES, RoleSwitch } from './roles.js';
import { confirmed, outwaitCommit } from './slow-commits.js';
import type { TransactionAdapter } from './transaction-adapter.js';

type Work = Body<OpenTransaction>;

/** What is known of one transaction. Each field is set as it gets that far. */
interface Progress {
  tx?: unknown;
  /** The server's id of the transaction. */
  id?: string;
  /** Absent if the client under the transaction is out of reach. */
  client?: PoolClient | undefined;
  /** Absent too if that client does not report the server's answers. */
  watch?: EndWatch;
  hasSaved?: boolean;
  /** The connection was found in another transaction, or in none. */
  hasLeft?: boolean;
}

const FINDERS = new WeakMap<Pool, ClientFinder>();

const CURRENT_ID = 'txid_current_if_assigned()::text';
const DRIVER_NOT_HEARD =
  "PostgresBackend cannot follow the server's answers through client.connection, so it would not notice work that ends its own transaction. Use version 8 of 'pg'.";

/** Names nothing of ours, because it runs under whatever role the work has taken. */
const failUnlessIn = (id: string): string =>
  `SELECT 1 / (${CURRENT_ID} IS NOT DISTINCT FROM '${id}')::integer`;

/** A process that has stopped cannot give its locks back, so the server does. The app's own limit stays. */
function endWhenIdle(limitMs: number): string {
  const setting = `'idle_in_transaction_session_timeout'`;
  const value = limitMs < 2 ** 31 ? limitMs : 0;
  return `CASE current_setting(${setting}) WHEN '0' THEN set_config(${setting}, '${value}', true) END`;
}

export class PostgresTransactions implements Transactions {
  storeTimeoutMs = 5000;
  warn: BackendContext['warn'] = () => undefined;
  private readonly slots: Slots;
  private readonly finder: ClientFinder;
  private readonly roles: RoleSwitch;

  constructor(
    private readonly options: PostgresBackendOptions & { pool: Pool },
    private readonly names: Names,
    private readonly carrier: PostgresCarrier,
  ) {
    const { pool } = options;
    this.roles = new RoleSwitch(names);
    this.slots = slotsFor(pool, options.adapter?.driverPool?.(), (each) => each.options.max);
    if (!FINDERS.has(pool)) FINDERS.set(pool, new ClientFinder(pool));
    this.finder = FINDERS.get(pool)!;
  }

  check(): void {
    checkPoolSize('max', this.options.pool.options.max);
  }

  async run(
    isolation: IsolationLevel | undefined,
    body: Work,
    limit?: TransactionLimit,
  ): Promise<void> {
    const { adapter: library, transactionStallMs = DEFAULT_STALL_MS } = this.options;
    const progress: Progress = {};
    await this.slots.take(transactionStallMs, limit?.signal);
    try {
      await this.runOnConnection(isolation, body, progress, limit);
      // The libraries do not say when PostgreSQL has answered their COMMIT with ROLLBACK.
      if (
        library &&
        (await this.carrier.ask({ action: 'outcome', id: progress.id! })) !== 'committed'
      ) {
        throw new Error('PostgreSQL did not commit the transaction.');
      }
    } catch (cause) {
      const { watch, hasLeft } = progress;
      // Without a watch, nothing tells what the work sent after it had left.
      if (watch?.mayHaveCommitted ?? hasLeft) {
        throw new TransactionEscaped(`${ENDED} Its writes may have been committed.`, { cause });
      }
      throw watch?.ended ? new Error(ENDED, { cause }) : cause;
    } finally {
      this.slots.giveBack();
    }
    await announceCommit(library, progress.tx, this);
  }

  private async runOnConnection(
    isolation: IsolationLevel | undefined,
    body: Work,
    progress: Progress,
    limit: TransactionLimit | undefined,
  ): Promise<void> {
    const { carrier, storeTimeoutMs } = this;
    const { pool, adapter: library } = this.options;
    const level = isolation ? `ISOLATION LEVEL ${isolation}` : '';
    const plain = {
      begin: `BEGIN ${level}`,
      beginMs: storeTimeoutMs,
      endMs: carrier.queue.patienceMs,
    };
    const adapter = library ?? pgAdapter(pool, plain, () => Boolean(progress.watch?.ended));
    const idleMs = (limit?.withinMs ?? Infinity) + storeTimeoutMs;
    let ended: Promise<void>;
    let confirmation: Promise<void> | undefined;
    let brokenOff: Promise<void> | undefined;
    const giveUp = async (): Promise<void> => {
      if (progress.hasSaved && (await outwaitCommit(pool, ended, () => carrier.stopped))) return;
      // Knex and Sequelize have passed such a connection on, while hooks of the app may still run.
      if (progress.watch?.isOver && !isPooled(progress.client!)) return;
      await breakOff(pool, progress, storeTimeoutMs);
    };
    const onAbort = (): void => void (brokenOff = giveUp());
    let stopRefusing: (() => void) | undefined;

    try {
      const beginning = { server: 'PostgreSQL', withinMs: storeTimeoutMs };
      ended = transact(adapter, beginning, async (tx, begun) => {
        const query = queryIn(adapter, tx);
        if (library && level) await library.query(tx, `SET TRANSACTION ${level}`, []);
        const roles = await this.open(adapter, tx, progress, idleMs);
        const { id, client, watch } = progress;
        try {
          begun();
          if (client) (confirmation = confirmed(client, ended)).catch(() => undefined);
          limit?.signal.addEventListener('abort', onAbort);
          const flush = adapter.flush?.bind(adapter, tx);
          await body({ tx, flush, ...this.writes(query, roles, progress) });
          if (!progress.hasSaved) throw new Error(NO_RESULT);
          if (watch) watch.committing = true;
        } catch (error) {
          // Also waits for queries that the work did not await. It fails in an aborted transaction.
          const current = await query(`SELECT ${CURRENT_ID} AS id`).catch(() => ({ id }));
          progress.hasLeft = current.id !== id;
          if (watch) watch.rollingBack = true;
          throw error;
        } finally {
          if (library && client) stopRefusing = refuseBehindEnd(client);
        }
      });
      await ended;
      await confirmation;
    } finally {
      limit?.signal.removeEventListener('abort', onAbort);
      stopRefusing?.();
      progress.watch?.stop();
      // The slot stands for the server's process too.
      await brokenOff;
    }
  }

  /** Readies a new transaction for the work, and resolves to the roles with which it begins. */
  private async open(
    adapter: TransactionAdapter,
    tx: unknown,
    progress: Progress,
    idleMs: number,
  ): Promise<string> {
    const { names, finder } = this;
    progress.tx = tx;
    progress.client = await adapter.client?.(tx);
    finder.include(progress.client);
    const columns = `${names.of('open')}() AS id, ${CURRENT_ROLES} AS roles, ${endWhenIdle(idleMs)} AS idle`;
    const { id, roles } = await finder.find(
      (token) => queryIn(adapter, tx)(`SELECT '${token}'::text AS token, ${columns}`),
      (client, [, opened]) => {
        progress.client = client;
        progress.watch = new EndWatch(client, failUnlessIn(opened!));
      },
    );
    progress.id = id!;
    if (!(progress.watch?.heard ?? finder.heardRows)) {
      progress.watch?.stop();
      throw new Error(DRIVER_NOT_HEARD);
    }
    adapter.confine?.(tx);
    return roles!;
  }

  /** The two writes on a record. Each resolves only if it ran in the transaction that was opened. */
  private writes(query: RowQuery, roles: string, progress: Progress): Omit<OpenTransaction, 'tx'> {
    const commitWithinMs = String(this.storeTimeoutMs);
    // An unwatched client may be of another driver, and pg-native would send bytes as UTF-8.
    const bytesSql = progress.watch ? '$5' : `decode($5::text, 'hex')`;
    const encode = (bytes: Buffer): unknown => (progress.watch ? bytes : bytes.toString('hex'));
    const save = async (routine: 'save' | 'append', values: unknown[]): Promise<boolean> => {
      // In another transaction the save would fail, and hide which one that is.
      const sql = `SELECT CASE WHEN ${CURRENT_ID} IS DISTINCT FROM $1 THEN 'left'
        WHEN ${CURRENT_ROLES} <> $2 THEN '${OTHER_ROLES}'
        ELSE ${this.names.of(routine)}($3, $4, ${bytesSql}, $6, $7) END AS value`;
      const send = async (): Promise<unknown> =>
        (await query(sql, [progress.id, roles, ...values])).value;
      progress.watch?.expectSave();
      const answer = await this.roles.saveAs(roles, query, send);
      if (answer === 'left' || answer === OTHER_ROLES) throw new Error(ENDED);
      progress.hasSaved = true;
      return typeof answer === 'string';
    };
    return {
      finish: (record, owner, result, restartTtl = false) =>
        save('save', [record, owner, encode(result), commitWithinMs, restartTtl]),
      append: (record, from, to, text) =>
        save('append', [record, from, encode(Buffer.from(text)), commitWithinMs, to]),
    };
  }
}
