// A rolling deploy, in the order in which it happens: old replicas write records, a new one joins
// them, and at last the deploy is taken back.
import { randomBytes } from 'node:crypto';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { SERVERS } from '../faults/servers.js';
import { newSpace, openStore } from '../faults/stores.js';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { runsIn } from './ledger.js';
import { buildReleases, HAS_HISTORY, loadReplica, type Call, type Replica } from './replicas.js';

const WAYS = ['http', 'service', 'graphql', 'message'] as const;
const encryptionKeys = [randomBytes(32).toString('base64')];
const UNKNOWN = { refusal: 'OUTCOME_UNKNOWN' };

const inEveryWay = (key: string): Call[] => WAYS.map((way) => ({ way, key: `${key} ${way}` }));
const times = <T>(length: number, make: (at: number) => T) =>
  Array.from({ length }, (_, at) => make(at));

/** A caller, and a stranger whom the old release told from them. */
const CALLERS: [string, Partial<Call>, Partial<Call>?][] = [
  ['a user id', { signedIn: { user: { id: 'a/1' } } }, { signedIn: { user: { id: 'a/2' } } }],
  [
    'a tenant',
    { signedIn: { user: { sub: 1, tenantId: 'acme' } } },
    { signedIn: { user: { sub: 1, tenantId: 'globex' } } },
  ],
  [
    'a session user',
    { signedIn: { session: { userId: 7 } }, headers: { cookie: 'sid=1' } },
    { signedIn: { session: { userId: 8 } }, headers: { cookie: 'sid=2' } },
  ],
  [
    'a user without an id',
    { signedIn: { user: { name: 'Ada' } } },
    { signedIn: { user: { name: 'Bob' } } },
  ],
  [
    'an Authorization header',
    { headers: { authorization: 'Bearer a' } },
    { headers: { authorization: 'Bearer b' } },
  ],
  ['an API key', { headers: { 'x-api-key': 'a' } }, { headers: { 'x-api-key': 'b' } }],
  ['only a cookie', { headers: { cookie: 'sid=1' } }],
  ['no caller', {}],
  [
    'a scope function',
    { path: '/scoped', signedIn: { workspace: 'w1' } },
    { path: '/scoped', signedIn: { workspace: 'w2' } },
  ],
  [
    'a GraphQL user',
    { way: 'graphql', signedIn: { user: { id: 1 } } },
    { way: 'graphql', signedIn: { user: { id: 2 } } },
  ],
  [
    'a GraphQL token',
    { way: 'graphql', headers: { authorization: 'Bearer a' } },
    { way: 'graphql', headers: { authorization: 'Bearer b' } },
  ],
  ['an API version', { path: '/versioned', headers: { 'x-version': '2' } }],
  ['an upload', { path: '/upload' }],
];

const RECORDS = {
  finished: inEveryWay('succeed:plain'),
  sealed: inEveryWay('succeed:sealed'),
  declined: inEveryWay('decline:').slice(0, 2),
  notKept: inEveryWay('overflow:'),
  failed: inEveryWay('fail:'),
  crashed: inEveryWay('hang:crashed'),
  running: inEveryWay('hang:running'),
  ofCallers: CALLERS.flatMap(([name, caller]) => [
    { ...caller, key: `succeed:${name}` },
    { ...caller, key: `fail:${name}` },
  ]),
  toRecover: [
    { key: 'fail:rerun', path: '/rerun', signedIn: { user: { id: 1 } } },
    { key: 'hang:rerun', path: '/rerun', headers: { authorization: 'Bearer a' } },
    { key: 'fail:rerun service', way: 'service', options: { onUnknown: 'rerun' } },
  ],
  toFailAgain: [{ key: 'fail+fail:rerun', path: '/rerun' }],
  toRaceFor: times(20, (at) => ({ key: `fail+dawdle:${at}`, path: '/rerun' })),
} satisfies Record<string, Call[]>;

const DEAD_TRANSACTIONS = [
  { key: 'hang:transaction', path: '/transaction' },
  { key: 'hang+fail:transaction', path: '/transaction' },
] as const;

const keysOf = (items: readonly { key: string }[]) => items.map(({ key }) => key).sort();
const sendAll = (replica: Replica, calls: readonly Call[]) => Promise.all(calls.map(replica.send));

/** The fields that both releases report, but for the age. */
const shown = ({ kind, operation, scope, key, state, route, revision, derived }) => ({
  kind,
  operation,
  scope,
  key,
  state,
  route,
  revision,
  derived,
});

async function listOf(replica: Replica) {
  const records = await replica.operate('listUnknown', { limit: 1000 });
  return records.map(shown).sort((a, b) => a.key.localeCompare(b.key));
}

describeWith(HAS_HISTORY, 'git fetch --unshallow')('an upgrade from format 1', () => {
  let folder: string;
  beforeAll(() => {
    folder = mkdtempSync(join(tmpdir(), 'idempotency-upgrade-'));
    return buildReleases(folder);
  }, 120_000);
  afterAll(() => rmSync(folder, { recursive: true, force: true }));

  for (const driver of ['ioredis', 'pg'] as const) {
    const { name, shared, describeShared } = SERVERS[driver];
    const deadTransactions = driver === 'pg' ? DEAD_TRANSACTIONS : [];

    describeShared(`on ${name}`, () => {
      const space = newSpace();
      const firstAnswers = new Map<string, object>();
      let server, direct, ledger: string, oldList;
      let crashing: Replica, old: Replica, upgraded: Replica, restarted: Replica;

      const runsOf = ({ key }: { key: string }) => runsIn(ledger, key);
      const releasesOf = (call: Call) => runsOf(call).map(({ release }) => release);
      const paymentsOf = async ({ key }: Call) =>
        (await direct.client.query(`SELECT FROM ${space}.payments WHERE key = $1`, [key])).rowCount;

      /** Sends each call for the first time, and waits until it has ended or hangs. */
      const write = (replica: Replica, calls: readonly Call[]) =>
        Promise.all(
          calls.map(async (call) => {
            const sent = replica.send(call).then((answer) => firstAnswers.set(call.key, answer));
            if (!call.key.startsWith('hang')) return sent;
            sent.catch(() => undefined);
            return eventually(() => expect(runsOf(call)).toHaveLength(1));
          }),
        );

      /** Both releases give a retry this answer, refuse another payload, and run nothing. */
      async function expectRetriesToGet(calls: readonly Call[], answer?: object) {
        const runs = calls.map(runsOf);
        const others = calls.map((call) => ({ ...call, amount: 99 }));
        for (const replica of [upgraded, old]) {
          expect(await sendAll(replica, calls)).toEqual(
            calls.map(({ key }) => answer ?? firstAnswers.get(key)),
          );
          expect(await sendAll(replica, others)).toEqual(
            calls.map(() => ({ refusal: 'PAYLOAD_MISMATCH' })),
          );
        }
        expect(calls.map(runsOf)).toEqual(runs);
      }

      beforeAll(async () => {
        server = await shared();
        const store = { driver, url: server.url, space };
        writeFileSync((ledger = join(folder, driver)), '');
        const load = (release: 'old' | 'new', options: object = { encryptionKeys }) =>
          loadReplica(release, { folder, store, ledger, options });
        [crashing, old, upgraded, restarted, direct] = await Promise.all([
          load('old', { leaseMs: 500 }),
          load('old'),
          load('new'),
          load('old'),
          openStore(store),
        ]);
        await Promise.all([crashing.start(), old.start()]);
        if (driver === 'pg') await direct.client.query(`CREATE TABLE ${space}.payments (key text)`);

        const { sealed, running, ...rest } = RECORDS;
        const unsealed: Call[] = [...Object.values(rest).flat(), ...deadTransactions];
        await Promise.all([write(crashing, unsealed), write(old, [...sealed, ...running])]);
        await crashing.kill();
        await eventually(async () => {
          oldList = await listOf(old);
          const unknown = unsealed.filter(
            ({ key, path }) => /^(fail|hang)/.test(key) && path !== '/transaction',
          );
          expect(keysOf(oldList)).toEqual(keysOf(unknown));
          for (const { key } of deadTransactions) {
            const { state } = await old.operate('inspect', { kind: 'http', scope: '', key });
            expect(state).toBe('rolled-back');
          }
        });
        await upgraded.start();
      }, 120_000);

      afterAll(async () => {
        await Promise.all([crashing, old, upgraded, restarted].map((replica) => replica?.kill()));
        if (driver === 'pg') await direct.client.query(`DROP SCHEMA ${space} CASCADE`);
        else await direct.client.del(space, ...(await direct.client.keys(`${space}:*`)));
        await direct.close();
        await server.stop();
      });

      test('the same records are listed with the same derived keys, and dead transactions too', async () => {
        const list = await listOf(upgraded);
        const added = list.filter(({ route }) => route === 'POST /transaction');
        expect(list.filter((record) => !added.includes(record))).toEqual(oldList);
        expect(keysOf(added)).toEqual(keysOf(deadTransactions));
        for (const record of list) expect(record.derived).toBe(runsOf(record)[0]!.derived);
      });

      test.each(['finished', 'sealed'] as const)('a %s result is replayed', async (state) => {
        for (const call of RECORDS[state]) {
          expect(JSON.stringify(firstAnswers.get(call.key))).toContain(runsOf(call)[0]!.derived);
        }
        await expectRetriesToGet(RECORDS[state]);
      });

      test('a saved 4xx is replayed', async () => {
        for (const { key } of RECORDS.declined) {
          expect(firstAnswers.get(key)).toMatchObject({ status: 402 });
        }
        await expectRetriesToGet(RECORDS.declined);
      });

      test('a result that was not kept is refused', () =>
        expectRetriesToGet(RECORDS.notKept, { refusal: 'RESPONSE_NOT_KEPT' }));

      test('work that failed or crashed stays unknown', () =>
        expectRetriesToGet([...RECORDS.failed, ...RECORDS.crashed], UNKNOWN));

      test('work on an old replica is in progress, and is replayed once it ends', async () => {
        const { running } = RECORDS;
        await expectRetriesToGet(running, { refusal: 'IN_PROGRESS' });
        for (const { key } of running) old.finish(key);
        await eventually(() =>
          expect(running.filter(({ key }) => !firstAnswers.has(key))).toEqual([]),
        );
        await expectRetriesToGet(running);
      });

      test.each(CALLERS.map(([name, caller, stranger]) => ({ name, caller, stranger })))(
        'records made with $name stay with their caller',
        async ({ name, caller, stranger }) => {
          const key = `succeed:${name}`;
          expect(firstAnswers.get(key)).toMatchObject({ body: { release: 'old' } });
          await expectRetriesToGet([{ ...caller, key }]);
          await expectRetriesToGet([{ ...caller, key: `fail:${name}` }], UNKNOWN);
          if (!stranger) return;
          // Refused, or given a record of their own.
          const strangersAnswer = await old.send({ ...stranger, key });
          expect(strangersAnswer).not.toEqual(firstAnswers.get(key));
          expect(await upgraded.send({ ...stranger, key })).toEqual(strangersAnswer);
        },
      );

      test('every state is inspected alike', async () => {
        for (const calls of [RECORDS.finished, RECORDS.sealed, RECORDS.notKept, RECORDS.failed]) {
          const ref = { kind: 'http', scope: '', key: calls[0]!.key };
          const { ageMs: _, ...before } = await old.operate('inspect', ref);
          expect(before.state).toBeDefined();
          expect(await upgraded.operate('inspect', ref)).toMatchObject(before);
        }
      });

      test('a record from the old list is resolved, and both releases replay the result', async () => {
        const body = { receipt: 'found', release: 'none', note: '' };
        for (const call of RECORDS.failed) {
          const record = oldList.find(({ key }) => key === call.key);
          const resolution = call.way === 'http' ? { status: 201, body } : { value: body };
          await upgraded.operate('resolve', record, resolution);
          const answer = await upgraded.send(call);
          expect(JSON.stringify(answer)).toContain('found');
          await expectRetriesToGet([call], answer);
          expect(releasesOf(call)).toEqual(['old']);
        }
      });

      test('a freed key runs once more, with the same derived key', async () => {
        for (const call of RECORDS.crashed) {
          const record = oldList.find(({ key }) => key === call.key);
          await upgraded.operate('resolve', record, { free: true });
          expect(await upgraded.send(call)).toEqual(await upgraded.send(call));
          const [first, ...later] = runsOf(call);
          expect(later).toEqual([{ ...first, release: 'new' }]);
        }
      });

      test('a rerun recovers with the same derived key, and both releases replay it', async () => {
        for (const call of RECORDS.toRecover) {
          await expectRetriesToGet([call], await upgraded.send(call));
          const [first, ...later] = runsOf(call);
          expect(later).toEqual([{ ...first, release: 'new', recovering: true }]);
        }
      });

      test('a record whose rerun failed is still listed and recovered by the old release', async () => {
        const call = RECORDS.toFailAgain[0]!;
        await upgraded.send(call);
        const entryIn = (list) => list.find(({ key }) => key === call.key);
        const { revision: _, ...before } = entryIn(oldList);
        expect(entryIn(await listOf(old))).toMatchObject(before);
        await expectRetriesToGet([call], await old.send(call));
        expect(releasesOf(call)).toEqual(['old', 'new', 'old']);
      });

      if (driver === 'pg') {
        const [dead, diesTwice] = DEAD_TRANSACTIONS;

        test('a dead transaction runs again and commits once', async () => {
          await expectRetriesToGet([dead], await upgraded.send(dead));
          const [first, ...later] = runsOf(dead);
          expect(later).toEqual([{ ...first, release: 'new', recovering: true }]);
          expect(await paymentsOf(dead)).toBe(1);
        });

        test('one that the new release rolls back as well can be run by the old', async () => {
          expect(await upgraded.send(diesTwice)).toMatchObject({ status: 500 });
          await listOf(old);
          await expectRetriesToGet([diesTwice], await old.send(diesTwice));
          expect(releasesOf(diesTwice)).toEqual(['old', 'new', 'old']);
          expect(await paymentsOf(diesTwice)).toBe(1);
        });
      }

      /** Sends each call to both releases at once, twice, and gives the refusals of each. */
      async function race(calls: Call[]) {
        const refusals = { old: new Set(), new: new Set() };
        const rivals = [
          ['old', old],
          ['new', upgraded],
        ] as const;
        for (const [at, call] of calls.entries()) {
          const order = at % 2 ? rivals : rivals.toReversed();
          const answers = await Promise.all(
            [...order, ...order].map(async ([release, replica]) => {
              const answer = await replica.send(call);
              if (answer.refusal) refusals[release].add(answer.refusal);
              return answer.refusal ? [] : [JSON.stringify(answer)];
            }),
          );
          expect([...new Set(answers.flat())]).toEqual([expect.stringContaining('receipt')]);
        }
        expect(['IN_PROGRESS', 'RECORD_UNREADABLE']).toEqual(
          expect.arrayContaining([...refusals.old]),
        );
        expect([...refusals.new]).toEqual(['IN_PROGRESS']);
      }

      test('of both releases serving a new key at once, one runs it', async () => {
        const calls = times(10, (at) => inEveryWay(`dawdle:${at}`)).flat();
        const transactions = times(driver === 'pg' ? 10 : 0, (at) => ({
          key: `dawdle:${at}`,
          path: '/transaction',
        }));
        await race([...calls, ...transactions]);
        for (const call of [...calls, ...transactions]) expect(runsOf(call)).toHaveLength(1);
        for (const call of transactions) expect(await paymentsOf(call)).toBe(1);
      });

      test('of both releases recovering a record at once, one runs it', async () => {
        await race(RECORDS.toRaceFor);
        for (const call of RECORDS.toRaceFor) expect(runsOf(call)).toHaveLength(2);
      });

      test('the old release refuses a record of the new one in any state, and runs nothing', async () => {
        const calls = [
          ...inEveryWay('succeed:new'),
          { key: 'fail:new', path: '/rerun' },
          { key: 'hang:new' },
        ];
        await write(upgraded, calls);
        expect(await sendAll(old, calls)).toEqual(
          calls.map(() => ({ refusal: 'RECORD_UNREADABLE' })),
        );
        for (const call of calls) expect(releasesOf(call)).toEqual(['new']);
      });

      test('old replicas serve on after the migration, and start again once the new one is gone', async () => {
        await upgraded.kill();
        await restarted.start();
        for (const [at, replica] of [old, restarted].entries()) {
          const calls = inEveryWay(`succeed:back ${at}`);
          if (driver === 'pg') calls.push({ key: `succeed:back ${at}`, path: '/transaction' });
          await write(replica, calls);
          const known = [...calls, ...RECORDS.finished, ...RECORDS.sealed];
          expect(await sendAll(replica, known)).toEqual(
            known.map(({ key }) => firstAnswers.get(key)),
          );
          for (const call of known) expect(releasesOf(call)).toEqual(['old']);
          expect(await replica.send({ key: 'succeed:new http' })).toEqual({
            refusal: 'RECORD_UNREADABLE',
          });
        }
      });

      test('the old release cannot list while an unknown record of the new one is left', async () => {
        await expect(listOf(restarted)).rejects.toThrow('listUnknown failed');
      });
    });
  }
});
