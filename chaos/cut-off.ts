import type { IdempotencyBackend } from 'nestjs-idempotency-keys';
import { latch } from '../test/support/latch.js';

const METHODS = ['claim', 'read', 'renew', 'append', 'finish', 'release', 'takeOver'] as const;

let reconnect: (() => void) | undefined;

/** Holds back an app's calls of its backend, as a dead link does. A proxy cannot do that for a file. */
export function cutOff(backend: IdempotencyBackend, isCutOff: boolean): void {
  if (!isCutOff) return reconnect?.();
  const { open, opened } = latch();
  const originals = METHODS.map((name) => [name, backend[name].bind(backend)] as const);
  for (const [name, method] of originals) {
    backend[name] = (...args: unknown[]) => opened.then(() => Reflect.apply(method, backend, args));
  }
  reconnect = () => {
    Object.assign(backend, Object.fromEntries(originals));
    open();
  };
}
