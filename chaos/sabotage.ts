import type { IdempotencyBackend } from 'nestjs-idempotency-keys';

/** Every write counts as the write of whoever holds the record. */
function removeOwnerCheck(backend: IdempotencyBackend): void {
  const holderOf = async (id: string): Promise<string> => (await backend.read(id))?.owner ?? 'none';
  const renew = backend.renew.bind(backend);
  const finish = backend.finish.bind(backend);
  const release = backend.release.bind(backend);
  backend.renew = async (id, _, leaseMs) => renew(id, await holderOf(id), leaseMs);
  backend.finish = async (id, _, result) => finish(id, await holderOf(id), result);
  backend.release = async (id) => release(id, await holderOf(id));

  const { transactions } = backend;
  if (!transactions) return;
  const run = transactions.run.bind(transactions);
  transactions.run = (isolation, body) =>
    run(isolation, (open) =>
      body({
        tx: open.tx,
        // Commits even when the record has gone to somebody else.
        append: (id, from, to, text) => open.append(id, from, to, text).then(() => true),
        finish: (id, owner, result) => open.finish(id, owner, result).then(() => true),
      }),
    );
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

/** Ways to break a backend, which show that the run can fail. */
export const SABOTAGES = { 'owner-check': removeOwnerCheck, 'atomic-claim': splitClaim };

export type Sabotage = keyof typeof SABOTAGES;
