import { setTimeout as sleep } from 'node:timers/promises';
import type { AppProcess } from './app-process.js';
import { Dice } from './dice.js';
import type { Ledger } from './ledger.js';
import { replyTo, type Inspection, type Ruling, type UnknownPage } from './protocol.js';

const MIN_REST_MS = 400;
/** A turn takes longer as the run grows, and must leave most of the machine to the payments. */
const REST_PER_TURN = 10;
const MAX_REST_MS = 15_000;

/** The operator's API, as one app process serves it. Each call rejects if it fails. */
export class OperatorApi {
  constructor(private readonly app: AppProcess) {}

  inspect(keys: string[]): Promise<Inspection[]> {
    return this.ask('/inspect', keys);
  }

  async listUnknown(): Promise<UnknownPage['records']> {
    const records: UnknownPage['records'] = [];
    let cursor: string | undefined;
    do {
      const page = await this.ask<UnknownPage>('/unknown', { cursor });
      records.push(...page.records);
      cursor = page.cursor;
    } while (cursor);
    return records;
  }

  resolve(ruling: Ruling): Promise<unknown> {
    return this.ask('/resolve', ruling);
  }

  private async ask<Answer>(path: string, question: object): Promise<Answer> {
    const { status, body } = (await this.app.post({ path, body: question })).reply;
    if (status !== 201) throw new Error(`${path} answered ${status}: ${body}`);
    return JSON.parse(body) as Answer;
  }
}

/**
 * Follows the runbook while the faults go on: finds the charge of an unknown record, and gives the
 * record its reply. Half are left alone, so that some stay unknown. Resolves to how many it settled.
 */
export async function settleUnknown(
  apps: readonly AppProcess[],
  ledger: Ledger,
  seed: number,
  onDuty: () => boolean,
): Promise<number> {
  let settled = 0;
  let restMs = MIN_REST_MS;
  for (let turn = 0; onDuty(); turn++) {
    const restsUntil = performance.now() + restMs;
    while (onDuty() && performance.now() < restsUntil) await sleep(MIN_REST_MS);
    const startedAt = performance.now();
    const api = new OperatorApi(apps[turn % apps.length]!);
    // A fault can hit the operator's calls too. The next turn tries again.
    const records = await api.listUnknown().catch(() => []);
    const chosen = records.filter(({ key }) => new Dice(seed, `settle ${key}`).oneIn(2));
    const revisions = new Map(chosen.map(({ key, revision }) => [key, revision]));
    const rulings = (await ledger())
      .filter(({ key }) => revisions.has(key))
      .map((effect) => ({
        key: effect.key,
        revision: revisions.get(effect.key)!,
        reply: replyTo(effect),
      }));
    const results = await Promise.allSettled(rulings.map((ruling) => api.resolve(ruling)));
    settled += results.filter(({ status }) => status === 'fulfilled').length;
    restMs = Math.min(REST_PER_TURN * (performance.now() - startedAt), MAX_REST_MS);
  }
  return settled;
}
