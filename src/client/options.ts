import type { Pending } from './outcome.js';
import type { IntentStorage } from './storage.js';

type UserId = string | number | null | undefined;

/** For one call, or given to the constructor, for all. */
export interface SendOptions {
  /** Called before each send. What it returns is never stored, so credentials go here. */
  headers?: () => Record<string, string> | Promise<Record<string, string>>;
  /** No retry starts later than this after the call. 30 s by default, and may be `Infinity`. */
  waitMs?: number;
  /** How long one send may take, with its reply's body. 10 s by default. */
  timeoutMs?: number;
  /** Ends the waiting. It cannot take a request back, so the intent stays pending. */
  signal?: AbortSignal;
  /** Called after each send that will be retried. */
  onRetry?: (outcome: Pending) => void;
  fetch?: (url: string, init: RequestInit) => Promise<Response>;
}

export interface IntentOptions extends SendOptions {
  /** Who is signed in now, or `null`. Each user has an intent of their own under one name. */
  user: () => UserId | Promise<UserId>;
  /** For React Native and Node. Leave it out in a browser, which has IndexedDB. */
  storage?: IntentStorage;
  /** An older intent is not sent again. Keep it below the server's `ttlMs`. 23 hours by default. */
  maxAgeMs?: number;
}

const DEFAULT_TIMES = { waitMs: 30_000, timeoutMs: 10_000, maxAgeMs: 23 * 60 * 60 * 1000 };

export type Settings = IntentOptions & typeof DEFAULT_TIMES;

export function settingsOf(options: IntentOptions, call: SendOptions = {}): Settings {
  const given = Object.entries(call).filter(([, value]) => value !== undefined);
  const settings = { ...options, ...Object.fromEntries(given) } as Settings;
  if (typeof settings.user !== 'function') {
    throw new TypeError('user must be a function that gives the id of who is signed in, or null.');
  }
  if (settings.headers && typeof settings.headers !== 'function') {
    throw new TypeError('headers must be a function, so that each send has fresh credentials.');
  }
  for (const name of ['waitMs', 'timeoutMs', 'maxAgeMs'] as const) {
    const value = (settings[name] ??= DEFAULT_TIMES[name]);
    const least = name === 'waitMs' ? 0 : 1;
    if (typeof value !== 'number' || !(value >= least)) {
      throw new TypeError(`${name} must be a number of milliseconds, ${least} or more.`);
    }
  }
  return settings;
}

export async function currentUser({ user }: IntentOptions): Promise<string> {
  const id = (await user()) ?? '';
  // Every object would become the same text, and so the same user.
  if (typeof id === 'object') throw new TypeError("user must give the user's id, not an object.");
  return String(id);
}
