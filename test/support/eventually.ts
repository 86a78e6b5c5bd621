import { setTimeout as sleep } from 'node:timers/promises';

/** Repeats a check until it passes, for changes that send no signal (a lease running out). */
export async function eventually<T>(check: () => T | Promise<T>, timeoutMs = 20_000): Promise<T> {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (performance.now() > deadline) throw error;
      await sleep(15);
    }
  }
}
