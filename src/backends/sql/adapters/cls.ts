import { hasMethods } from '../../../core/option-checks.js';
import type { Body, TransactionAdapter } from '../transaction-adapter.js';
import { checkUsage } from './common.js';

type Host<Tx> = {
  tx: Tx;
  withTransaction(propagation: never, body: () => Promise<void>): Promise<unknown>;
};
type Configured = { _options?: { defaultTxOptions?: { isolationLevel?: string } } };
type Open<Tx> = (body: Body<Tx>) => Promise<unknown>;

/** By adapter: what it has to do around a transaction, also one that the host opens in its place. */
export const GUARDS = new WeakMap<
  object,
  { around<Tx>(open: Open<Tx>, body: Body<Tx>): Promise<unknown> }
>();

/**
 * Opens the transaction through the `TransactionHost` of `@nestjs-cls/transactional`, so that all
 * who use that host join it. `adapter` is the one for the library behind the host.
 */
export function clsAdapter<Tx, Client = never, Pool = never>(
  host: Host<NoInfer<Tx>>,
  adapter: TransactionAdapter<Tx, Client, Pool>,
): TransactionAdapter<Tx, Client, Pool> {
  const isUsable = hasMethods(host, 'withTransaction') && hasMethods(adapter, 'query');
  checkUsage('clsAdapter(host, adapter)', isUsable);
  const guard = GUARDS.get(adapter);
  // Joining a caller's transaction would let the reply out before its commit.
  const open: Open<Tx> = (body) =>
    host.withTransaction('REQUIRES_NEW' as never, () => inOwnContext(host, () => body(host.tx)));
  return {
    transaction: (body) => guard?.around(open, body) ?? open(body),
    query: (tx, sql, parameters) => adapter.query(tx, sql, parameters),
    client: (tx) => adapter.client?.(tx),
    confine: (tx) => adapter.confine?.(tx),
    flush: adapter.flush?.bind(adapter),
    committed: adapter.committed?.bind(adapter),
    defaultIsolation: () =>
      (host as Configured)._options?.defaultTxOptions?.isolationLevel ??
      adapter.defaultIsolation?.(),
    driverPool: () => adapter.driverPool?.(),
  };
}

/**
 * After a transaction the host clears its context, and `host.tx` falls back on the pool, where a
 * late write would commit. A copy of the context keeps the ended transaction, which refuses it.
 */
async function inOwnContext(host: Host<unknown>, body: () => Promise<void>): Promise<void> {
  const { cls } = host as { cls?: { run(options: object, task: typeof body): Promise<void> } };
  // Joining makes such a copy too, but warns each time if the plugin has defaultTxOptions.
  await (cls?.run({ ifNested: 'inherit' }, body) ??
    host.withTransaction('REQUIRED' as never, body));
}
