import { afterAll, afterEach, beforeAll, expect, it } from '@jest/globals';
import { send } from '../support/client.js';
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
const running: SampleApp[] = [];

async function start(env) {
  const app = await startSampleApp(env);
  running.push(app);
  return app;
}

afterEach(() => Promise.all(running.splice(0).map((app) => app.stop())));

it.each([
  ['REDIS_URL', 'redis'],
  ['DATABASE_URL', 'postgres'],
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

  it('replays across a crash, and frees a key whose charge the processor does not have', async () => {
    const first = await start({ REDIS_URL: redis.url });
    expect(first.output()).toContain('records in Redis');
    const paid = await first.order('paid', RAMEN);
    expect((await first.order('failed', FAILING)).status).toBe(502);
    await first.stop('SIGKILL');

    const second = await start({ REDIS_URL: redis.url });
    expect(await second.order('paid', RAMEN)).toMatchObject({ text: paid.text, replayed: true });
    expect((await second.order('failed', FAILING)).code).toBe('OUTCOME_UNKNOWN');
    expect(await second.get('/charges')).toEqual([]);

    expect(await second.get('/operator/payments')).toEqual([{ key: 'failed' }]);
    expect((await send(`${second.url}/operator/payments/failed/resolve`)).status).toBe(204);
    expect((await second.order('failed', RAMEN)).status).toBe(201);
    expect(await second.get('/charges')).toHaveLength(1);
  });
});

describeWith(POSTGRES, INSTALL_POSTGRES)('the sample app with DATABASE_URL', () => {
  let postgres: PostgresServer;
  beforeAll(async () => void (postgres = await startPostgres()));
  afterAll(() => postgres?.stop());
  afterEach(() => postgres.query('TRUNCATE sample_orders'));

  const rows = () => postgres.query('SELECT id, charge_id FROM sample_orders');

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

  it('gets the first charge back through its derived key, with no operator', async () => {
    const app = await start({ DATABASE_URL: postgres.url });
    expect((await app.order('failed', FAILING)).status).toBe(502);
    expect(await rows()).toEqual([]);
    expect((await app.order('failed', { items: { ramen: 2 } })).status).toBe(422);

    const { json } = await app.order('failed', FAILING);
    expect(await app.get('/charges')).toMatchObject([{ id: json.chargeId }]);
    expect(await rows()).toEqual([{ id: json.id, charge_id: json.chargeId }]);
    expect(await app.get('/operator/payments')).toEqual([]);
  });

  it('lets the operator place the order of a charge whose client never came back', async () => {
    const app = await start({ DATABASE_URL: postgres.url });
    expect((await app.order('left', FAILING)).status).toBe(502);
    const [{ key, charge }] = await app.get('/operator/payments');
    expect((await send(`${app.url}/operator/payments/${key}/resolve`)).status).toBe(204);

    const { json, replayed } = await app.order('left', FAILING);
    expect([replayed, await rows()]).toEqual([true, [{ id: json.id, charge_id: charge.id }]]);
  });

  it('lists no declined card, and takes another card only under a new key', async () => {
    const app = await start({ DATABASE_URL: postgres.url });
    expect((await app.order('declined', { ...RAMEN, card: 'declined' })).status).toBe(402);
    expect(await app.get('/operator/payments')).toEqual([]);
    expect((await app.order('declined', RAMEN)).code).toBe('PAYLOAD_MISMATCH');
    expect((await app.order('another card', RAMEN)).status).toBe(201);
    expect(await app.get('/charges')).toHaveLength(1);
  });

  it('keeps no order whose transaction did not commit', async () => {
    const app = await start({ DATABASE_URL: postgres.url, CARD_DELAY_MS: '2000' });
    const answer = app.order('cut', RAMEN);
    await eventually(async () => {
      const ended = await postgres.query(
        `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE state = 'idle in transaction'`,
      );
      expect(ended).toHaveLength(1);
    });
    expect((await answer).status).toBeGreaterThanOrEqual(500);
    expect(await rows()).toEqual([]);

    await eventually(async () => expect((await app.order('cut', RAMEN)).status).toBe(201));
    expect([await rows(), await app.get('/charges')].map(({ length }) => length)).toEqual([1, 1]);
  });
});
