import { inFlight, newKeys, order } from '../workload.js';
import { load, openService } from './libraries.js';
import { openPlainStatements } from './plain-statements.js';
import { cpuMicros, serve, setup } from './serve.js';
import { IN_STEPS } from './steps.js';

/** Each gives a function `(key, payload, work)` that runs the work once for the key. */
const CONTESTANTS = {
  async ours() {
    const service = await openService();
    return (key, payload, work) => service.run({ scope: 'pay', key, payload }, work);
  },

  async 'node-idempotency'() {
    const adapters = load(`@node-idempotency/storage-adapter-${setup.backend}`);
    const Adapter = adapters.RedisStorageAdapter ?? adapters.MemoryStorageAdapter;
    const storage = new Adapter({ url: setup.url });
    await storage.connect?.();
    const idempotency = new (load('@node-idempotency/core').Idempotency)(storage);
    return async (key, body, work) => {
      const request = { method: 'POST', path: '/pay', headers: { 'idempotency-key': key }, body };
      const saved = await idempotency.onRequest(request);
      if (saved) return saved.body;
      const result = await work();
      await idempotency.onResponse(request, { body: result });
      return result;
    };
  },

  async Powertools() {
    const { IdempotencyConfig, makeIdempotent } = load('@aws-lambda-powertools/idempotency');
    const { CachePersistenceLayer } = load('@aws-lambda-powertools/idempotency/cache');
    const client = await load('@redis/client').createClient({ url: setup.url }).connect();
    // No payloadValidationJmesPath: this persistence layer drops the hash when it saves the result.
    const config = new IdempotencyConfig({ eventKeyJmesPath: 'key', expiresAfterSeconds: 86_400 });
    config.registerLambdaContext({ getRemainingTimeInMillis: () => 30_000 });
    const persistenceStore = new CachePersistenceLayer({ client });
    const once = makeIdempotent((_, work) => work(), { persistenceStore, config });
    return (key, payload, work) => once({ key, payload }, work);
  },

  'plain statements': openPlainStatements,
};

const once = await (setup.steps ? IN_STEPS : CONTESTANTS)[setup.contestant]();
const payload = order(200);
let runs = 0;
const work = async () => ({ id: ++runs, ...payload });
let usedKeys = [];

serve({
  /** Replays use the keys of the last fresh calls. */
  async call(mode, count, concurrency) {
    const keys = mode === 'fresh' ? newKeys(count) : usedKeys;
    const before = { runs, cpuMicros: cpuMicros(), ms: performance.now() };
    await inFlight(concurrency, count, async (index) => {
      const result = await once(keys[index % keys.length], payload, work);
      if (result.customer !== payload.customer) throw new Error('The result is wrong.');
    });
    const ms = performance.now() - before.ms;
    const cpu = cpuMicros() - before.cpuMicros;
    usedKeys = keys.slice(0, 2000);
    return { runs: runs - before.runs, perSecond: (count / ms) * 1000, cpuMicros: cpu / count };
  },
});
