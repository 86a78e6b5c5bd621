import { setTimeout as sleep } from 'node:timers/promises';
import type { AppProcess } from './app-process.js';
import type { Clients } from './clients.js';

const SLOW_WORK_MS = 400;
/** Time for the slow payment to reach its handler. */
const HEAD_START_MS = 100;

/**
 * Sends SIGTERM to an app in the middle of a slow payment, and waits for its end. Clients are not
 * told, so they keep sending on the connections that they have.
 */
export async function stopAmidWork(key: string, app: AppProcess, clients: Clients): Promise<void> {
  const payment = clients.open(key, { workMs: SLOW_WORK_MS, declined: false });
  const request = clients.send(payment, app);
  await sleep(HEAD_START_MS);
  await app.terminate();
  await request;
  await clients.retry(payment, 0);
}
