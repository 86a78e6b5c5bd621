// The rules for the app processes themselves: they end when told to, and their heaps stay flat.

const MAX_GROWTH_BYTES = 2 * 2 ** 20;
/** In a life of fewer requests, the warm-up outlasts the first quarter and adds compiled code. */
const SHORT_LIFE = { requests: 50_000, maxGrowthBytes: 8 * 2 ** 20 };
/** Two for each quarter of a life. */
export const MIN_HEAP_SAMPLES = 8;

export interface Exit {
  readonly afterMs: number;
  /** The signal that ended the process, or its exit code. */
  readonly by: string | number;
}

/** One process, from its start to its end. */
export interface Life {
  readonly app: string;
  readonly hasShutdownHooks: boolean;
  /** How many requests it answered. */
  answered: number;
  /** Bytes in use after each forced collection. */
  readonly heap: number[];
  /** Set if it got SIGTERM. */
  exit?: Exit | undefined;
}

/**
 * From the second quarter of a life to the last, since the first is warm-up. Each quarter counts
 * by its lowest sample: work that waits out a fault lifts some samples, and a leak lifts them all.
 * Undefined for a life that is too short to tell.
 */
export function heapGrowth({ heap }: Life): number | undefined {
  if (heap.length < MIN_HEAP_SAMPLES) return undefined;
  const quarter = Math.floor(heap.length / 4);
  return Math.min(...heap.slice(-quarter)) - Math.min(...heap.slice(quarter, 2 * quarter));
}

/** For each rule, whether the process broke it. */
export function judgeLife(life: Life): Record<string, boolean> {
  const { exit, answered } = life;
  const maxGrowth = answered < SHORT_LIFE.requests ? SHORT_LIFE.maxGrowthBytes : MAX_GROWTH_BYTES;
  const isLate = exit?.by === 'SIGKILL';
  return {
    'did not exit in time': isLate,
    'failed at shutdown': exit !== undefined && !isLate && exit.by !== 'SIGTERM' && exit.by !== 0,
    'heap grew': (heapGrowth(life) ?? 0) > maxGrowth,
  };
}
