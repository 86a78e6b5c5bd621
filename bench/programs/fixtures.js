import { strict as assert } from 'node:assert';
import { spawnSync } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { inFlight, order } from '../workload.js';
import {
  decorate,
  load,
  openBackend,
  openMongo,
  openMysql,
  openPool,
  openRedis,
  openService,
  openSqlite,
  OURS,
} from './libraries.js';

const internal = (path) => load.resolve(OURS).replace(/index\.js$/, path);
export const times = (count, make) => Array.from({ length: count }, (_, at) => make(at));
export const scrambled = (at) => (Math.imul(at, 2_654_435_761) >>> 0).toString(36);

export const DOCUMENTS = {
  wide: (keys) => Object.fromEntries(times(keys, (at) => [`k${scrambled(at)}`, at])),
  deep: (chains) => times(chains, (at) => times(190, String).reduce((inner) => ({ inner }), at)),
  irregular: (rows) =>
    times(rows, (at) => ({ [`z${scrambled(at)}`]: at, név: 'Ünal 商店', id: at })),
};

/** Straight into the backend, which is the quickest way to a million records. */
export async function fill(backend, count, { lifeMs, result }) {
  const { nameRecord } = load(internal('core/format/identity.js'));
  await inFlight(512, count, async (at) => {
    const { id, label } = nameRecord({
      kind: 'service',
      operation: '',
      scope: 'pay',
      key: `k${at}`,
      route: '',
    });
    const claim = { id, label, version: 1, fingerprint: id, owner: 'p1' };
    await backend.claim({ ...claim, leaseMs: 1, ttlMs: lifeMs, keepMs: 3_600_000 });
    if (result) assert.ok(await backend.finish(id, 'p1', result));
  });
}

const ANY_ROW = 'SELECT 1 FROM idempotency_keys LIMIT 1';

const isMysqlEmpty =
  (_, pool = openMysql()) =>
  async () =>
    (await pool.query(ANY_ROW))[0].length === 0;

/** Each gives a function that tells whether the store holds no finished record. */
export const EMPTINESS = {
  memory: (backend) => async () => backend.size === 0,
  redis:
    (_, client = openRedis()) =>
    async () =>
      (await client.dbsize()) === 0,
  postgres:
    (_, pool = openPool()) =>
    async () =>
      (await pool.query('SELECT max(expires_at) FROM idempotency_keys WHERE result IS NOT NULL'))
        .rows[0].max === null,
  mysql: isMysqlEmpty,
  mariadb: isMysqlEmpty,
  mongodb:
    (_, db = openMongo()) =>
    async () =>
      (await db.collection('idempotency_keys').estimatedDocumentCount()) === 0,
  sqlite:
    (_, database = openSqlite()) =>
    async () =>
      !database.prepare(ANY_ROW).get(),
};

export const inSteps = (key) => ({ scope: 'pay', key, steps: true });

/** Counts its effects. While `isBroken`, it fails after its second step. */
class Checkout {
  effects = 0;
  isBroken = false;

  async place({ step }, cart) {
    for (const name of ['order', 'charge', 'courier', 'receipt']) {
      if (this.isBroken && name === 'courier') throw new Error('A bug.');
      await step(name, () => ({ id: ++this.effects }));
    }
    return cart;
  }
}

decorate(Checkout, 'place', load(OURS).Resumable('checkout'));

export function openCheckout(backend, options) {
  const checkout = new Checkout();
  const providers = [{ provide: Checkout, useValue: checkout }];
  return openService(backend, options, providers).then((service) => ({
    service,
    checkout,
    pay: (key) => service.run(inSteps(key), (attempt) => checkout.place(attempt, CART)),
  }));
}

const CART = order(200);

export async function unknownRecords(count) {
  const backend = openBackend();
  const service = await openService(backend);
  await fill(backend, count, { lifeMs: 3_600_000 });
  await sleep(10);
  return { backend, service };
}

/** Runs the command as a process, so its time and memory include Node's own. */
export function timeCommand(args, input, lines) {
  const printPeak =
    'process.on("exit", () => fs.writeSync(2, " " + process.resourceUsage().maxRSS))';
  const hook = `--import=data:text/javascript,import fs from "node:fs"; ${printPeak}`;
  const startedAt = performance.now();
  const { stdout, stderr } = spawnSync(process.execPath, [hook, internal('cli/main.js'), ...args], {
    input,
    maxBuffer: Infinity,
  });
  const ms = performance.now() - startedAt;
  assert.equal(String(stdout).split('\n').length, lines + 1, String(stderr).slice(-500));
  return { ms, bytes: Number(String(stderr).split(' ').at(-1)) * 1024 };
}
