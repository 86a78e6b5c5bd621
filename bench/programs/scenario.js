import { strict as assert } from 'node:assert';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { inFlight, order } from '../workload.js';
import { load, moduleOf, openBackend, openPool, openService, OURS } from './libraries.js';
import { serve, setup, watch } from './serve.js';
import {
  times,
  scrambled,
  DOCUMENTS,
  fill,
  EMPTINESS,
  inSteps,
  openCheckout,
  unknownRecords,
  timeCommand,
} from './fixtures.js';

const SCENARIOS = {
  async manySteps(count, bytes) {
    const service = await openService();
    const result = 'x'.repeat(bytes);
    const work = async ({ step }) => {
      for (let at = 0; at < count; at++) assert.ok(await step(`item ${at}`, () => result));
    };
    await service.run(inSteps('warm-up'), ({ step }) => step('first', () => 1));
    return watch(() => service.run(inSteps('k'), work));
  },

  /** The call fails after its step, so that the retry has to read the step's result back. */
  async largeStep(bytes) {
    const service = await openService();
    const cart = order(bytes);
    const call = (after) =>
      service.run(inSteps('k'), async ({ step }) => after(await step('export', () => cart)));
    return watch(async () => {
      await assert.rejects(call(() => assert.fail('A bug.')));
      assert.equal(await call(({ lines }) => lines.length), cart.lines.length);
    });
  },

  async fourSteps(count, concurrency) {
    const { checkout, pay } = await openCheckout();
    const measured = await watch(() => inFlight(concurrency, count, pay));
    assert.equal(checkout.effects, 4 * count);
    return measured;
  },

  /** Timed from the start of the replica that has the fix. */
  async recoveries(count) {
    const backend = openBackend();
    const broken = await openCheckout(backend, { recoveryIntervalMs: 3_600_000 });
    broken.checkout.isBroken = true;
    await inFlight(256, count, (key) => assert.rejects(broken.pay(key)));
    const { service, checkout } = await openCheckout(backend, { recoveryIntervalMs: 1 });
    let finished = 0;
    service.on('ran', () => finished++);
    const measured = await watch(async () => {
      while (finished < count) await sleep(1);
    });
    assert.equal(checkout.effects, 2 * count);
    return measured;
  },

  store(calls) {
    const store = new (load(OURS).IdempotencyStore)(calls / 2);
    return watch(() => {
      for (let t = 0; t < calls; t += 4) {
        const key = scrambled(t);
        assert.equal(store.begin(key, 'pay 45', t), 'run');
        assert.equal(store.begin(key, 'pay 45', t + 1), 'wait');
        store.finish(key, '201 paid', t + 2);
        assert.equal(store.begin(key, 'pay 45', t + 3), '201 paid');
      }
    });
  },

  processor(calls) {
    const processor = new (load(OURS).IdempotencyProcessor)();
    return watch(() => {
      for (let at = 0; at < calls; at += 4) {
        const key = scrambled(at);
        processor.begin(key, `pay ${at}`);
        processor.complete(key, 'paid');
        processor.begin(key, 'another payload');
        assert.equal(processor.begin(key, `pay ${at}`), `${key}: 200 CACHED paid`);
      }
    });
  },

  command(commands) {
    const input = times(commands / 2, (at) => `BEGIN:k${at},pay ${at}##COMPLETE:k${at},paid`).join(
      '##',
    );
    return timeCommand([], input, commands);
  },

  /** The subcommand prints a line for each record. */
  async subcommand(count, args) {
    await unknownRecords(count);
    return timeCommand([...args, '--json', '--url', setup.url], '', count);
  },

  /** What the console's page asks for when it opens. */
  async console(count) {
    const { backend } = await unknownRecords(count);
    const guards = [{ canActivate: () => true }];
    const imports = [
      load(OURS).IdempotencyModule.forRoot({ backend }),
      load(`${OURS}/console`).IdempotencyConsoleModule.forRoot({ path: 'console', guards }),
    ];
    const { NestFactory } = load('@nestjs/core');
    const app = await NestFactory.create(moduleOf({ imports }), { logger: ['error'] });
    await app.listen(0, '127.0.0.1');
    const url = await app.getUrl();
    const ask = async (name, input) => {
      const headers = { 'content-type': 'application/json', 'sec-fetch-site': 'same-origin' };
      const body = JSON.stringify({ name, input });
      const reply = await fetch(`${url}/console`, { method: 'POST', headers, body });
      return (await reply.json()).answer;
    };
    return watch(async () => {
      const [{ unknown }, { rows }] = await Promise.all([
        ask('stats', { fresh: false }),
        ask('list', { filter: {}, limit: 50 }),
      ]);
      assert.deepEqual([unknown, rows.length], [count, 50]);
    });
  },

  /** The value is both payload and result, of a fresh call and of its replay. */
  async document(size, shape) {
    const service = await openService();
    const text = JSON.stringify(DOCUMENTS[shape](size));
    const payload = JSON.parse(text);
    const call = () => service.run({ scope: 'import', key: 'k', payload }, () => payload);
    let replayed;
    const measured = await watch(async () => {
      await call();
      await sleep(1);
      replayed = await call();
    });
    assert.ok(JSON.stringify(replayed) === text);
    return measured;
  },

  /** What the app has already spent on such a value, if it came as JSON. */
  parse(size, shape) {
    const text = JSON.stringify(DOCUMENTS[shape](size));
    return watch(() => JSON.parse(text));
  },

  async waiters(count) {
    const service = await openService();
    let runs = 0;
    const work = () => sleep(100, ++runs);
    const call = () => service.run({ scope: 'pay', key: 'k', waitMs: 60_000 }, work);
    return watch(async () => {
      // They arrive a hundred to a turn of the event loop, as they would from sockets.
      const calls = [];
      while (calls.length < count) {
        calls.push(...times(100, call));
        await nextTurn();
      }
      assert.ok((await Promise.all(calls)).every((result) => result === 1));
    });
  },

  async transactions(count) {
    const service = await openService();
    const pool = openPool();
    await pool.query('CREATE TABLE charges (id int)');
    const measured = await watch(() =>
      inFlight(256, count, (key) =>
        service.run({ scope: 'pay', key, transaction: true }, async ({ tx }) => {
          await tx.query('INSERT INTO charges VALUES ($1)', [key]);
        }),
      ),
    );
    assert.equal((await pool.query('SELECT FROM charges')).rowCount, count);
    return measured;
  },

  async listUnknown(count) {
    const { service } = await unknownRecords(count);
    return watch(async () => {
      let listed = 0;
      let cursor;
      do {
        const page = await service.listUnknown({ limit: 1000, cursor });
        listed += page.records.length;
        cursor = page.cursor;
        await nextTurn();
      } while (cursor);
      assert.equal(listed, count);
    });
  },

  /** The filter matches no record, which makes the page as slow as it can be. */
  async firstPage(count, filter) {
    const { service } = await unknownRecords(count);
    return watch(async () => {
      const { records } = await service.listUnknown(filter ?? {});
      assert.equal(records.length, filter ? 0 : 100);
    });
  },

  async stats(count, state) {
    const backend = openBackend();
    const service = await openService(backend);
    const result = state === 'finished' ? Buffer.from('v"paid"') : undefined;
    await fill(backend, count, { lifeMs: 3_600_000, result });
    await sleep(10);
    return watch(async () => assert.equal((await service.stats()).unknown, result ? 0 : count));
  },

  /** From the last write until the store is empty. Every record has expired, or is about to. */
  async cleanUp(count) {
    const backend = openBackend({ cleanupIntervalMs: 100 });
    const context = { production: true, storeTimeoutMs: 5000, warn: assert.fail };
    await backend.start?.(context);
    await backend.stop?.();
    await fill(backend, count, { lifeMs: 1, result: Buffer.from('v"paid"') });
    const isEmpty = EMPTINESS[setup.backend](backend);
    return watch(async () => {
      await backend.start?.(context);
      while (!(await isEmpty())) await sleep(50);
    });
  },
};

serve(SCENARIOS);
