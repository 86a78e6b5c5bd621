// Runs in a process of its own, where nothing else is on the heap.
import { setImmediate as turn, setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { IdempotencyModule, IdempotencyService, MemoryBackend } from 'nestjs-idempotency-keys';

const backend = new MemoryBackend();
const module = IdempotencyModule.forRoot({ backend, ttlMs: 200 });
const service = (await NestFactory.createApplicationContext(module, { logger: false })).get(
  IdempotencyService,
);
const heapBytes = () => (gc!(), process.memoryUsage().heapUsed);

const before = heapBytes();
let runs = 0;
let heldAtMost = 0;
for (let key = 0; key < 1_000_000; key++) {
  await service.run({ scope: 'job', key }, () => ++runs);
  heldAtMost = Math.max(heldAtMost, backend.size);
  if (key % 1000 === 0) await turn();
}
for (let waits = 0; backend.size > 0 && waits < 600; waits++) await sleep(50);
console.log(JSON.stringify({ runs, heldAtMost, grewByBytes: heapBytes() - before }));
