import type { IsolationLevel } from './backend.js';

/** The settings that a module, a route or a call may give. */
export interface Policy {
  /** How long a finished record lives, counted from its claim. Default: 24 hours. */
  ttlMs: number;
  /** How long an owner counts as alive without a sign of life. Renewed while the work runs. Default: 30 seconds. */
  leaseMs: number;
  /** Renewal stops after this time, so that hung work shows as unknown. Default: 1 hour. */
  maxRunMs: number;
  /** How long a duplicate waits for the first result before it is refused. Default: 0. */
  waitMs: number;
  /** With `'rerun'`, one retry takes over a record whose outcome is unknown. Default: `'refuse'`. */
  onUnknown: 'refuse' | 'rerun';
  /** Picks the errors after which nothing has happened, so that the key is freed. Default: none. */
  allowRetry: (error: unknown) => boolean;
  /** Larger results are delivered but not kept. Default: 8 MiB. */
  maxResponseBytes: number;
  /** Commits the work's writes and its result in one transaction. Default: `false`. */
  transaction: boolean | { isolation?: IsolationLevel };
  /** Says that every effect is inside an `attempt.step()`, so that work can be resumed. Default: `false`. */
  steps: boolean;
  /** Names a route, so that the background can find its `allowRetry`. It is not an option. */
  origin?: string | undefined;
}

/** The settings that hold for a whole module. */
export interface Limits {
  /** An unfinished record outlives `ttlMs` up to this age. Default: 7 days. */
  keepUnknownMs: number;
  /** The longest wait for one backend call. Default: 5 seconds. */
  storeTimeoutMs: number;
  /** The longest that shutdown waits for running work and pending saves. Default: 25 seconds. */
  shutdownTimeoutMs: number;
  /** The pause between two looks for `@Resumable()` work that has lapsed. Default: 30 seconds. */
  recoveryIntervalMs: number;
  /** Base64 keys of 32 bytes for AES-256-GCM. The first seals results, and all open them. */
  encryptionKeys: readonly string[];
}

const HOUR_MS = 3_600_000;

export const DEFAULT_POLICY: Policy = {
  ttlMs: 24 * HOUR_MS,
  leaseMs: 30_000,
  maxRunMs: HOUR_MS,
  waitMs: 0,
  onUnknown: 'refuse',
  allowRetry: () => false,
  maxResponseBytes: 8 * 1024 * 1024,
  transaction: false,
  steps: false,
};

export const DEFAULT_LIMITS: Limits = {
  keepUnknownMs: 7 * 24 * HOUR_MS,
  storeTimeoutMs: 5000,
  // Kubernetes and ECS kill a process 30 seconds after SIGTERM.
  shutdownTimeoutMs: 25_000,
  recoveryIntervalMs: 30_000,
  encryptionKeys: [],
};

export function isolationOf(option: Policy['transaction'] | undefined): IsolationLevel | undefined {
  return typeof option === 'object' ? option.isolation : undefined;
}
