import { clock } from '../clock.js';
import { A_BOOLEAN, checkOptions } from '../option-checks.js';
import type { Runtime } from '../runtime.js';
import type { WaitsFor } from './found.js';
import { readLapsed, SCAN_SIZE, weightOf, type Lapsed } from './listing.js';

export interface Stats {
  /** How many records `listUnknown()` gives. */
  readonly unknown: number;
  /** The age of the oldest of them, or 0 if there is none. */
  readonly oldestUnknownMs: number;
  /** The same records, by who has to act. */
  readonly waitsFor: Readonly<Record<WaitsFor, number>>;
  /** The same records by handler, the most first. */
  readonly handlers: readonly HandlerStats[];
  /** The age of these counts. It is 0 unless thousands of records have lapsed. */
  readonly countedMsAgo: number;
  /** Set once the backend has told this process that the store has lost records. */
  readonly dataLoss?: string;
}

export interface StatsOptions {
  /** Counts anew however many records that takes, as for a person who has just settled some. */
  fresh?: boolean | undefined;
}

export interface HandlerStats {
  readonly handler: string;
  readonly unknown: number;
  readonly oldestUnknownMs: number;
}

/** A count of up to this weight is made anew for each call. */
const CHEAP_WEIGHT = 2000;
/** A heavier count is reused this long per unit of weight: a minute for 100,000 plain records. */
const REUSE_MS = 0.5;
/** Bounds the labels of a metric in an app whose service scopes hold ids. */
const MAX_HANDLERS = 200;
const OTHER_HANDLERS = '(other)';
/** An id that no record has. Reading it shows whether the backend answers. */
const NO_RECORD = 'A'.repeat(43);

class Count {
  readonly startedAt = clock.now();
  readonly waitsFor = { operator: 0, recovery: 0, retry: 0 };
  readonly handlers = new Map<string, { unknown: number; oldestMs: number }>();
  weight = 0;

  add(found: Lapsed): void {
    this.weight += weightOf(found);
    if (!found.isListed) return;
    const { handlers } = this;
    const { handler } = found;
    const name = handlers.has(handler) || handlers.size < MAX_HANDLERS ? handler : OTHER_HANDLERS;
    const own = handlers.get(name) ?? { unknown: 0, oldestMs: 0 };
    own.unknown++;
    own.oldestMs = Math.max(own.oldestMs, found.record.ageMs);
    handlers.set(name, own);
    this.waitsFor[found.waitsFor]++;
  }
}

/** Counts the lapsed records, and never looks at finished ones. */
export class StatsReader {
  private counting: Promise<Count> | undefined;
  private last: { readonly count: Count; readonly servesUntil: number } | undefined;

  constructor(private readonly runtime: Runtime) {}

  async read(options: StatsOptions): Promise<Stats> {
    checkOptions('IdempotencyService.stats()', options, { fresh: A_BOOLEAN });
    const isFresh = options.fresh === true;
    const { last } = this;
    if (isFresh || !last || clock.now() >= last.servesUntil) {
      // A count that is under way may have passed a record that has changed since.
      if (isFresh) await this.counting?.catch(() => undefined);
      this.counting ??= this.count().finally(() => (this.counting = undefined));
      return this.statsOf(await this.counting, 0);
    }
    await this.runtime.read(NO_RECORD);
    return this.statsOf(last.count, Math.ceil(clock.now() - last.count.startedAt));
  }

  private async count(): Promise<Count> {
    const count = new Count();
    let cursor: string | undefined;
    do {
      const page = await readLapsed(this.runtime, SCAN_SIZE, cursor);
      for (const found of page.lapsed) count.add(found);
      ({ cursor } = page);
    } while (cursor !== undefined);
    const servesUntil = clock.now() + count.weight * REUSE_MS;
    this.last = count.weight > CHEAP_WEIGHT ? { count, servesUntil } : undefined;
    return count;
  }

  private statsOf(count: Count, countedMsAgo: number): Stats {
    const { dataLoss } = this.runtime;
    const handlers = Array.from(count.handlers, ([handler, { unknown, oldestMs }]) => ({
      handler,
      unknown,
      oldestUnknownMs: oldestMs + countedMsAgo,
    })).sort((a, b) => b.unknown - a.unknown || a.handler.localeCompare(b.handler));
    return {
      unknown: handlers.reduce((sum, { unknown }) => sum + unknown, 0),
      oldestUnknownMs: Math.max(0, ...handlers.map((each) => each.oldestUnknownMs)),
      waitsFor: { ...count.waitsFor },
      handlers,
      countedMsAgo,
      ...(dataLoss !== undefined && { dataLoss }),
    };
  }
}
