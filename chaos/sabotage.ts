import type { IdempotencyBackend, OpenTransaction } from 'nestjs-idempotency-keys';
import { RedisBackend, type RedisBackendOptions } from 'nestjs-idempotency-keys/redis';

function alterTransactions(
  { transactions }: IdempotencyBackend,
  alter: (open: OpenTransaction) => OpenTransaction,
): void {
  if (!transactions) return;
  const run = transactions.run.bind(transactions);
  transactions.run = (isolation, body) => run(isolation, (open) => body(alter(open)));
}

/** Every write counts as the write of whoever holds the record. */
function removeOwnerCheck(backend: IdempotencyBackend): void {
  const holderOf = async (id: string): Promise<string> => (await backend.read(id))?.owner ?? 'none';
  const renew = backend.renew.bind(backend);
  const append = backend.append.bind(backend);
  const finish = backend.finish.bind(backend);
  const release = backend.release.bind(backend);
  backend.renew = async (id, _, leaseMs) => renew(id, await holderOf(id), leaseMs);
  backend.append = async (id, _, ...rest) => append(id, await holderOf(id), ...rest);
  backend.finish = async (id, _, result) => finish(id, await holderOf(id), result);
  backend.release = async (id) => release(id, await holderOf(id));
  alterTransactions(backend, (open) => ({
    tx: open.tx,
    // Commits even when the record has gone to somebody else.
    append: (id, from, to, text) => open.append(id, from, to, text).then(() => true),
    finish: (id, owner, result) => open.finish(id, owner, result).then(() => true),
  }));
}

/**
 * Acknowledges an append while its text is only in this process. The text goes out with the owner's
 * next append, so nothing is amiss unless the owner dies or loses the record first.
 */
function delayAppends(backend: IdempotencyBackend): void {
  const unwrittenByOwner = new Map<string, string>();
  const unwritten = (owner: string): string => unwrittenByOwner.get(owner) ?? '';
  const append = backend.append.bind(backend);
  backend.append = (id, from, to, leaseMs, text) => {
    const isLast = leaseMs === 0;
    if (!isLast) unwrittenByOwner.set(to, text);
    return append(id, from, to, leaseMs, unwritten(from) + (isLast ? text : ''));
  };
  alterTransactions(backend, (open) => ({
    tx: open.tx,
    append: (id, from, to, text) => open.append(id, from, to, unwritten(from) + text),
    finish: open.finish.bind(open),
  }));
}

/** Looks first and writes second, and believes that nobody came in between. */
function splitClaim(backend: IdempotencyBackend): void {
  const write = backend.claim.bind(backend);
  backend.claim = async (claim) => {
    const record = await backend.read(claim.id);
    if (!record) await write(claim);
    return record;
  };
}

/** Hands the writes that start work to a twin that does not wait for the replica. */
function skipReplicaWait(backend: IdempotencyBackend, options: RedisBackendOptions): void {
  if (!(backend instanceof RedisBackend)) return;
  const twin = new RedisBackend({ ...options, waitForReplicas: 0 });
  backend.claim = twin.claim.bind(twin);
  backend.append = twin.append.bind(twin);
  backend.takeOver = twin.takeOver.bind(twin);
}

/** Keeps about 16 KB for every claim, for good. */
function leakClaims(backend: IdempotencyBackend): void {
  const kept: unknown[] = [];
  const write = backend.claim.bind(backend);
  backend.claim = (claim) => {
    kept.push(Array.from({ length: 2048 }).fill(claim));
    return write(claim);
  };
}

/** Ways to break a backend, which show that the run can fail. */
export const SABOTAGES = {
  'owner-check': removeOwnerCheck,
  'atomic-claim': splitClaim,
  'durable-start': delayAppends,
  'replica-wait': skipReplicaWait,
  leak: leakClaims,
};

export type Sabotage = keyof typeof SABOTAGES;
