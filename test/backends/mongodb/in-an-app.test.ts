import { AsyncResource } from 'node:async_hooks';
import { randomBytes, randomUUID } from 'node:crypto';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { Controller, Post } from '@nestjs/common';
import { MongoClient, ObjectId, type ClientSession, type Db } from 'mongodb';
import mongoose from 'mongoose';
import { CurrentAttempt, Idempotent, IdempotentMethod } from 'nestjs-idempotency-keys';
import { MongoBackend } from 'nestjs-idempotency-keys/mongodb';
import { startApp } from '../../support/app.js';
import { describeWith } from '../../support/describe-with.js';
import { eventually } from '../../support/eventually.js';
import { latch } from '../../support/latch.js';
import { INSTALL_MONGODB, MONGOD, startMongo, startMongod } from '../../support/mongodb-server.js';
import { recipe } from '../../support/recipe.js';

describeWith(MONGOD, INSTALL_MONGODB)('an app on MongoDB', () => {
  let server: Awaited<ReturnType<typeof startMongo>>;
  let client: MongoClient;
  let db: Db;

  beforeAll(async () => {
    server = await startMongo();
    client = new MongoClient(server.url);
    db = client.db();
    await db.createCollection('orders');
  });
  afterAll(async () => {
    await Promise.all([client.close(), mongoose.disconnect()]);
    await server.stop();
  });

  /** One key, whose work inserts an order and then does what it is given. */
  async function shop(options = {}, on: Db = db) {
    const backend = new MongoBackend({ db: on });
    const { service } = await startApp({ options: { backend, ...options } });
    const key = randomUUID();
    const add = (session) => on.collection('orders').insertOne({ key }, { session });
    const call = { scope: 'shop', key, payload: {} };
    const order = (then: (tx: ClientSession, attempt: any) => unknown = () => 'done') =>
      service.run({ ...call, transaction: true }, async (attempt: any) => {
        await add(attempt.tx);
        return then(attempt.tx, attempt);
      });
    const count = () => db.collection('orders').countDocuments({ key });
    return { service, backend, call, add, order, count };
  }

  const failNext = (times: number, data: object) =>
    server.command({ configureFailPoint: 'failCommand', mode: { times }, data });

  test("the manual's examples add an order once", async () => {
    const orders = db.collection('orders');
    const { idempotency } = await recipe('mongodb.md', 'forRoot', { db });
    const { OrdersController } = await recipe('mongodb.md', 'OrdersController', { orders });
    const setup = { imports: [idempotency], controllers: [OrdersController] };
    const { url } = await startApp({ ...setup, options: false });
    const headers = { 'idempotency-key': 'k', 'content-type': 'application/json' };
    const post = async () =>
      (await fetch(`${url}/orders`, { method: 'POST', headers, body: '{"item":"tea"}' })).json();
    const replies = [await post(), await post()];
    const [added, ...others] = await orders.find({ item: 'tea' }).toArray();
    expect(others).toEqual([]);
    expect(replies).toEqual([{ id: String(added!._id) }, { id: String(added!._id) }]);
  });

  test('a standalone server fails the start-up of a route with a transaction', async () => {
    const standalone = await startMongod();
    const own = new MongoClient(standalone.url);
    const { OrdersController } = await recipe('mongodb.md', 'OrdersController');
    const options = { backend: new MongoBackend({ db: own.db() }) };
    await expect(startApp({ options, controllers: [OrdersController] }))
      .rejects.toThrow('standalone server')
      .finally(() => own.close().then(() => standalone.stop()));
  });

  test('start-up refuses a collation, a later schema, and a missing one without migrate', async () => {
    const start = (collection, migrate = true) =>
      startApp({ options: { backend: new MongoBackend({ db, collection, migrate }) } });
    await db.createCollection('caseless', { collation: { locale: 'en', strength: 1 } });
    await db.collection('later').createIndex({ x: 1 }, { name: 'idempotency_v2_x' });
    await expect(start('caseless')).rejects.toThrow('has a collation');
    await expect(start('later')).rejects.toThrow(/schema version \d+.*Upgrade/);
    await expect(start('new', false)).rejects.toThrow('migrate is false');
    await Promise.all([start('new'), start('new'), start('new')]);
    await start('new', false);
  });

  test("start-up leaves the app's own collection alone, and mends the backend's", async () => {
    const start = (collection) =>
      startApp({ options: { backend: new MongoBackend({ db, collection }) } });
    await db.collection('by_hand').insertOne({ key: 'a', finished: true, expiresAt: 1 });
    await db.collection('by_key').createIndex({ key: 1 }, { unique: true });
    await expect(start('by_hand')).rejects.toThrow("documents that are not MongoBackend's");
    await expect(start('by_key')).rejects.toThrow('has the unique index key_1');
    expect(await db.collection('by_hand').indexes()).toHaveLength(1);

    const { service } = await start('restored');
    await service.run({ scope: 'shop', key: 'a', payload: {} }, () => 'x'.repeat(100_000));
    for (const name of ['restored', 'restored.parts']) await db.collection(name).dropIndexes();
    await start('restored');
    expect(await db.collection('restored').indexes()).toHaveLength(3);
  });

  test('a note does not fail the transaction, and a late use of the session is refused', async () => {
    const { order, add, count } = await shop();
    let kept;
    await order((tx, attempt) => ((kept = tx), attempt.note('halfway')));
    await expect(add(kept)).rejects.toThrow('expired session');
    await order();
    expect(await count()).toBe(1);
  });

  test.each<[string, (tx: ClientSession) => Promise<unknown>]>([
    ['commits', (tx) => tx.commitTransaction()],
    ['aborts', (tx) => tx.abortTransaction()],
    ['ends the session', (tx) => tx.endSession()],
    [
      'swallows a duplicate key',
      (session) =>
        db.collection<any>('orders').insertMany([{ _id: 'a' }, { _id: 'a' }], { session }),
    ],
  ])('work that %s leaves nothing, and its retry runs', async (_, misdeed) => {
    const { order, add, count } = await shop();
    const work = async (tx) => {
      await misdeed(tx).catch(() => undefined);
      await add(tx).catch(() => undefined);
    };
    await expect(order(work)).rejects.toThrow();
    expect(await count()).toBe(0);
    expect(await eventually(() => order())).toBe('done');
    expect(await count()).toBe(1);
  });

  test('work that commits with a command of its own and then fails is never run again', async () => {
    const { order, count } = await shop();
    const commit = (session) => client.db('admin').command({ commitTransaction: 1 }, { session });
    const fail = () => Promise.reject(new Error('Out of stock'));
    await expect(order((tx) => commit(tx).then(fail))).rejects.toThrow();
    await expect(order()).rejects.toThrow('may or may not have taken effect');
    expect(await count()).toBe(1);
  });

  test('a commit whose connection breaks is asked again', async () => {
    const { order, count } = await shop();
    await failNext(2, { failCommands: ['commitTransaction'], closeConnection: true });
    expect(await order()).toBe('done');
    expect(await count()).toBe(1);
  });

  test('a commit that lands without a confirmation is replayed', async () => {
    const { order, count } = await shop();
    const writeConcernError = { code: 100, errmsg: 'Not enough members' };
    await failNext(1, { failCommands: ['commitTransaction'], writeConcernError });
    await expect(order(() => 'first')).rejects.toThrow();
    expect(await eventually(() => order(() => 'second'))).toBe('first');
    expect(await count()).toBe(1);
  });

  test('a transaction that hangs ends at maxRunMs, and can write no more', async () => {
    const { order, add, count } = await shop({ maxRunMs: 2000, leaseMs: 1000 });
    let kept;
    await expect(order((tx) => ((kept = tx), latch().opened))).rejects.toThrow();
    await expect(add(kept)).rejects.toThrow('has ended');
    expect(await eventually(() => order())).toBe('done');
    expect(await count()).toBe(1);
  });

  test("a save goes on while the app's queries take the whole pool", async () => {
    const small = new MongoClient(server.url, { maxPoolSize: 1 });
    const { service, call } = await shop({}, small.db());
    let hasSlept = false;
    await service.run(call, async () => {
      const taken = new Promise((resolve) => small.once('connectionCheckedOut', resolve));
      const slow = small.db('admin').command({ sleep: 1, secs: 30, lock: 'none' });
      void slow.then(() => (hasSlept = true)).catch(() => undefined);
      await taken;
      return 'saved';
    });
    expect(await (await shop()).service.run(call, () => 'again')).toBe('saved');
    expect(hasSlept).toBe(false);
    await small.close();
  });

  test('a result over 16 MB is replayed to many at once, and its parts go with it', async () => {
    const { backend } = await shop();
    const [id, result] = [randomUUID(), randomBytes(17 * 2 ** 20)];
    const times = { leaseMs: 600_000, ttlMs: 600_000, keepMs: 600_000 };
    const claim = { id, version: 2, fingerprint: 'f', owner: 'a', label: '', ...times };
    await backend.claim(claim);
    await backend.finish(id, 'a', result);
    const replays = Array.from({ length: 200 }, () => backend.claim({ ...claim, owner: 'b' }));
    const results = new Set((await Promise.all(replays)).map((record) => record!.result!));
    expect(Array.from(results).every((each) => each.equals(result))).toBe(true);
    await backend.resolve(id, { owner: 'a', finished: true });
    expect(await db.collection('idempotency_keys.parts').countDocuments({ record: id })).toBe(0);
  });

  test('the clean-up deletes expired records and their parts, and leaves those in use', async () => {
    const backend = new MongoBackend({ db, collection: 'swept', cleanupIntervalMs: 20 });
    await startApp({ options: { backend } });
    const label = 'x'.repeat(50_000);
    for (const [id, ms] of Object.entries({ live: 600_000, expired: 1 })) {
      const times = { leaseMs: ms, ttlMs: ms, keepMs: ms };
      await backend.claim({ id, version: 2, fingerprint: 'f', owner: 'a', label, ...times });
    }
    await eventually(async () =>
      expect(await db.collection('swept').distinct('_id')).toEqual(['live']),
    );
    const parts = db.collection('swept.parts');
    await parts.updateMany({}, { $set: { checkAt: 0 } });
    await eventually(async () => expect(await parts.distinct('record')).toEqual(['live']));
    expect(await backend.read('live')).toMatchObject({ label });
  });

  test('a batch of the clean-up deletes without walking the rest of a backlog', async () => {
    const backlog = 5000;
    const filler = new MongoBackend({ db, collection: 'backlog' });
    await startApp({ options: { backend: filler } });
    const claim = { version: 2, fingerprint: 'f', owner: 'a', label: 'l' };
    const times = { leaseMs: 1, ttlMs: 1, keepMs: 1 };
    const ids = Array.from({ length: backlog }, (_, at) => String(10_000 + at));
    await Promise.all(ids.map((id) => filler.claim({ id, ...claim, ...times })));
    // Real records expire one after the other, and each time costs a step in that index.
    await db.collection('backlog').updateMany({}, [{ $set: { expiresAt: { $toDouble: '$_id' } } }]);

    await db.command({ profile: 2, filter: { op: 'remove' } });
    const backend = new MongoBackend({ db, collection: 'backlog', cleanupIntervalMs: 20 });
    await startApp({ options: { backend } });
    await eventually(async () => expect(await db.collection('backlog').findOne()).toBeNull());
    await db.command({ profile: 0, filter: 'unset' });
    const ns = `${db.databaseName}.backlog`;
    const deletes = await db.collection('system.profile').find({ ns, op: 'remove' }).toArray();
    expect(deletes.length).toBeGreaterThan(1);
    for (const each of deletes) expect(each.keysExamined).toBeLessThanOrEqual(2 * each.ndeleted);
  });

  test('an ObjectId is a key, a payload and a result, the same as its digits', async () => {
    const { service } = await shop();
    const id = new ObjectId();
    const run = (name, work) => service.run({ scope: 'ship', key: name, payload: { name } }, work);
    expect(await run(id, () => ({ id }))).toEqual({ id: String(id) });
    expect(await run(String(id), () => 'again')).toEqual({ id: String(id) });
  });

  test('an ObjectId names a route and a method, and a document is what they or a step give', async () => {
    const Item = mongoose.model('Item', new mongoose.Schema({ lines: [{ cents: Number }] }));
    const made: unknown[] = [];
    const make = () => {
      const item = new Item({ lines: [{ cents: 5 }] });
      made.push(JSON.parse(JSON.stringify(item)));
      return item;
    };
    const key = (context) => new ObjectId(String(context.switchToHttp().getRequest().body.id));

    @Controller()
    class Items {
      @Post('plain')
      @Idempotent({ key })
      plain() {
        return make();
      }

      @Post('steps')
      @Idempotent({ key, steps: true })
      steps(@CurrentAttempt() attempt: any) {
        return attempt.step('make', make);
      }

      @IdempotentMethod({ scope: 'items', key: (id) => id })
      async method(_id: ObjectId) {
        return make();
      }
    }

    const options = { backend: new MongoBackend({ db }) };
    const { app, url } = await startApp({ options, controllers: [Items] });
    const headers = { 'content-type': 'application/json' };
    const post = (path) => async (id) =>
      (await fetch(url + path, { method: 'POST', headers, body: JSON.stringify({ id }) })).json();
    const call = (id) => app.get(Items).method(new ObjectId(String(id)));
    for (const ask of [post('/plain'), post('/steps'), call]) {
      const [id, other] = [new ObjectId(), new ObjectId()];
      const answers = [await ask(id), await ask(id), await ask(other)];
      const [first, second, ...more] = made.splice(0);
      expect([answers, more]).toEqual([[first, first, second], []]);
    }
  });

  test('of two backends that claim the same hundreds of keys at once, one gets each', async () => {
    const backends = [(await shop()).backend, (await shop()).backend];
    const ids = Array.from({ length: 300 }, () => randomUUID());
    const times = { leaseMs: 600_000, ttlMs: 600_000, keepMs: 600_000 };
    const race = async (id) => {
      const claim = { id, version: 2, fingerprint: 'f', label: '', ...times };
      const found = await Promise.all(
        backends.map((it, at) => it.claim({ ...claim, owner: `${at}` })),
      );
      return found.map((record) => record?.owner ?? 'granted').join();
    };
    const outcomes = await Promise.all(ids.map(race));
    expect(outcomes.filter((it) => it !== 'granted,0' && it !== '1,granted')).toEqual([]);
  });

  test("Mongoose's models join the transaction unasked, and a document is a result", async () => {
    mongoose.set('transactionAsyncLocalStorage', true);
    await mongoose.connect(server.url);
    const schema = new mongoose.Schema({ name: String, lines: [{ cents: Number }] });
    const Cart = mongoose.model('Cart', schema);
    await Cart.init();
    const { order } = await shop({}, mongoose.connection.db);
    const create = () => Cart.create({ name: 'tea', lines: [{ cents: 5 }] });
    let late;
    const failing = async (tx) => {
      const cart = await create();
      late = [AsyncResource.bind(create), () => cart.set('name', 'late').save()];
      cart.$session(tx);
      throw new Error('Out of stock');
    };
    await expect(order(failing)).rejects.toThrow('Out of stock');
    for (const write of late) await expect(write()).rejects.toThrow('has ended');
    expect(await Cart.countDocuments()).toBe(0);

    const results = [await eventually(() => order(create)), await order(create)];
    const carts = JSON.parse(JSON.stringify(await Cart.find()));
    expect(results).toEqual([...carts, ...carts]);
  });
});
