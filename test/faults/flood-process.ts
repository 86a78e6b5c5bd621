// Calls the service while the test hangs its store. A process of its own, so that its heap tells.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { IdempotencyModule, IdempotencyService } from 'nestjs-idempotency-keys';
import { openStore } from './stores.js';

const { backend } = await openStore(JSON.parse(process.argv[2]!));
const module = IdempotencyModule.forRoot({ backend, storeTimeoutMs: 250 });
const app = await NestFactory.createApplicationContext(module, { logger: false });
const service = app.get(IdempotencyService);
const run = (key: string | number, value: string) =>
  service.run({ scope: 'payout', key, payload: { key } }, () => value);

async function untilAnswered<T>(call: () => Promise<T>) {
  for (;;) {
    const answer = await call().catch(() => sleep(50));
    if (answer) return answer;
  }
}

function memoryMb() {
  gc!();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return (heapUsed + arrayBuffers) / 2 ** 20;
}

const pending = { scope: 'payout', key: 'pending', payload: { key: 'pending' } };
const { attempt } = await untilAnswered(async () => {
  const outcome = await service.begin(pending);
  return outcome.kind === 'run' && outcome;
}).then((outcome: any) => outcome);
const before = memoryMb();
process.send!('ready');

await once(process, 'message');
await service.finish(attempt, 'saved');
let [next, refused] = [0, 0];
const caller = async () => {
  while (next < 150_000) await run(next++, 'too early').catch(() => refused++);
};
await Promise.all(Array.from({ length: 10_000 }, caller));
process.send!({ refused, grownMb: memoryMb() - before });

await once(process, 'message');
process.send!({
  pending: await untilAnswered(() => run('pending', 'ran again')),
  flooded: await untilAnswered(() => run(0, 'ran')),
});
