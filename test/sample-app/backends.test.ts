import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import pg from 'pg';
import { SERVERS } from '../faults/servers.js';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import {
  INSTALL_POSTGRES,
  POSTGRES,
  startPostgres,
  type PostgresServer,
} from '../support/postgres-server.js';
import { freePort } from '../support/programs.js';
import {
  INSTALL_REDIS,
  REDIS_SERVER,
  startRedis,
  type RedisServer,
} from '../support/redis-server.js';
import { startSampleApp, type SampleApp } from './sample-app.js';

const RAMEN = { items: { ramen: 1 } };
const FAILING = { ...RAMEN, card: 'fails-after-charge' };
const SILENT = { ...RAMEN, courier: 'silent' };
const WITH_RECOVERY = { RECOVERY_INTERVAL_MS: '50' };
const running: SampleApp[] = [];

async function start(env) {
  const app = await startSampleApp(env);
  running.push(app);
  return app;
}

afterEach(() => Promise.all(running.splice(0).map((app) => app.stop())));

/** Waits for the last step, and gives the one order, which has one charge and one booking. */
async function onlyOrderOf(app: SampleApp) {
  await eventually(async () => expect(await app.get('/bookings')).not.toEqual([]));
  const orders = await app.get('/orders');
  expect(orders).toHaveLength(1);
  expect(await app.get('/charges')).toMatchObject([{ id: orders[0].chargeId }]);
  expect(await app.get('/bookings')).toMatchObject([{ orderId: orders[0].id }]);
  return orders[0];
}

function itFinishesCheckouts(backend: () => object) {
  it('finishes an order with no retry at all after the processor fails', async () => {
    const app = await start({ ...backend(), ...WITH_RECOVERY });
    expect((await app.order('gone', FAILING)).status).toBe(502);
    const order = await onlyOrderOf(app);
    expect(await app.get('/operator/checkouts')).toEqual([]);

    await eventually(async () =>
      expect(await app.order('gone', FAILING)).toMatchObject({ status: 201, json: order }),
    );
    expect(await onlyOrderOf(app)).toEqual(order);
  });

  it("finishes an order on the customer's retry, and asks no operator", async () => {
    const app = await start(backend());
    expect((await app.order('retried', FAILING)).status).toBe(502);
    expect([await app.get('/orders'), await app.get('/operator/checkouts')]).toEqual([[], []]);
    expect((await app.resolve('retried')).status).toBe(404);
    expect((await app.order('retried', { items: { ramen: 2 } })).code).toBe('PAYLOAD_MISMATCH');

    const { status, json } = await app.order('retried', FAILING);
    expect([status, json]).toEqual([201, await onlyOrderOf(app)]);
  });

  it("holds a silent courier's step until one of several operators settles it", async () => {
    const app = await start(backend());
    const key = 'order 7/a?';
    expect((await app.order(key, SILENT)).status).toBe(504);
    expect((await app.order(key, SILENT)).code).toBe('OUTCOME_UNKNOWN');
    const [found] = await app.get('/bookings');
    expect(await app.get('/operator/checkouts')).toEqual([
      { key, step: 'courier', error: expect.stringContaining('did not answer'), found },
    ]);

    const answers = await Promise.all([app.resolve(key), app.resolve(key), app.resolve(key)]);
    expect(answers.filter(({ status }) => status === 204)).toHaveLength(1);
    expect(await app.get('/operator/checkouts')).toEqual([]);
    const { status, json } = await app.order(key, SILENT);
    expect([status, json]).toEqual([201, await onlyOrderOf(app)]);
  });

  it('replays a declined card, and takes another card only under a new key', async () => {
    const app = await start(backend());
    const declined = { ...RAMEN, card: 'declined' };
    expect((await app.order('declined', declined)).status).toBe(402);
    expect(await app.order('declined', declined)).toMatchObject({ status: 402, replayed: true });
    expect((await app.order('declined', RAMEN)).code).toBe('PAYLOAD_MISMATCH');
    expect((await app.order('another card', RAMEN)).json).toEqual(await onlyOrderOf(app));
  });
}

describe('the sample app in memory', () => itFinishesCheckouts(() => ({})));

it.each([
  ['REDIS_URL', 'redis'],
  ['DATABASE_URL', 'postgres'],
  ['DATABASE_URL', 'mysql'],
])('the sample app names %s when no server is there', async (name, scheme) => {
  const url = `${scheme}://127.0.0.1:${await freePort()}`;
  await expect(start({ [name]: url })).rejects.toThrow(
    new RegExp(`Exited with 1: .*ECONNREFUSED.*${name}`, 's'),
  );
});

describeWith(REDIS_SERVER, INSTALL_REDIS)('the sample app with REDIS_URL', () => {
  let redis: RedisServer;
  beforeAll(async () => void (redis = await startRedis()));
  afterAll(() => redis?.stop());

  itFinishesCheckouts(() => ({ REDIS_URL: redis.url }));

  it('replays across a crash, and books again if the courier has no booking', async () => {
    const first = await start({ REDIS_URL: redis.url });
    expect(first.output()).toContain('records in Redis');
    const paid = await first.order('paid', RAMEN);
    expect((await first.order('silent', SILENT)).status).toBe(504);
    await first.stop('SIGKILL');

    const second = await start({ REDIS_URL: redis.url, ...WITH_RECOVERY });
    expect(await second.order('paid', RAMEN)).toMatchObject({ text: paid.text, replayed: true });
    const [stuck] = await second.get('/operator/checkouts');
    expect([stuck.key, stuck.found, await second.get('/bookings')]).toEqual([
      'silent',
      undefined,
      [],
    ]);

    expect((await second.resolve('silent')).status).toBe(204);
    await eventually(async () => expect(await second.get('/bookings')).toHaveLength(1));
    expect(await second.get('/charges')).toEqual([]);
  });
});

describeWith(POSTGRES, INSTALL_POSTGRES)('the sample app with DATABASE_URL', () => {
  let postgres: PostgresServer;
  beforeAll(async () => void (postgres = await startPostgres()));
  afterAll(() => postgres?.stop());
  afterEach(() => postgres.query('TRUNCATE sample_orders'));

  const rows = () => postgres.query('SELECT id, charge_id FROM sample_orders');

  itFinishesCheckouts(() => ({ DATABASE_URL: postgres.url }));

  it('writes one row for many taps, and replays it after a crash', async () => {
    const first = await start({ DATABASE_URL: postgres.url });
    await Promise.all(Array.from({ length: 10 }, () => first.order('taps', RAMEN)));
    const charges = await first.get('/charges');
    await first.stop('SIGKILL');

    const second = await start({ DATABASE_URL: postgres.url });
    const { json, replayed } = await second.order('taps', RAMEN);
    expect([replayed, charges.length]).toEqual([true, 1]);
    expect(await rows()).toEqual([{ id: json.id, charge_id: charges[0].id }]);
    expect(await second.get('/orders')).toEqual([json]);
  });

  it("writes the order's row again by itself after its connection is cut", async () => {
    const app = await start({ DATABASE_URL: postgres.url, ...WITH_RECOVERY });
    const blocker = new pg.Client(postgres.url);
    await blocker.connect();
    try {
      await blocker.query('BEGIN; LOCK sample_orders');
      const answer = app.order('cut', RAMEN);
      await eventually(async () => {
        const ended = await postgres.query(
          `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
           WHERE wait_event_type = 'Lock' AND query LIKE 'INSERT INTO sample_orders%'`,
        );
        expect(ended).toHaveLength(1);
      });
      expect((await answer).status).toBeGreaterThanOrEqual(500);
    } finally {
      await blocker.end();
    }
    const order = await onlyOrderOf(app);
    expect(await rows()).toEqual([{ id: order.id, charge_id: order.chargeId }]);
  });
});

for (const [driver, name] of [
  ['mysql', 'MySQL'],
  ['mongodb', 'MongoDB'],
  ['sqlite', 'SQLite'],
] as const) {
  SERVERS[driver].describeOwn(`the sample app with the URL of ${name}`, () => {
    it('replays across a crash', async () => {
      const server = await SERVERS[driver].own();
      try {
        const first = await start({ DATABASE_URL: server.url });
        expect(first.output()).toContain(`records in ${name}`);
        const paid = await first.order('paid', RAMEN);
        await first.stop('SIGKILL');

        const second = await start({ DATABASE_URL: server.url });
        expect(await second.order('paid', RAMEN)).toMatchObject({
          text: paid.text,
          replayed: true,
        });
        await second.stop();
      } finally {
        await server.stop();
      }
    });
  });
}
