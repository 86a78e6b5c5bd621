import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { DURABLE_DRIVERS, SERVERS } from '../faults/servers.js';
import { newSpace } from '../faults/stores.js';
import { makeSituations, type Situations } from '../operator/situations.js';
import { crash } from '../operator/support.js';
import { describeWith } from '../support/describe-with.js';
import { INSTALL_SCRIPT, SCRIPT, shellIn, variablesFor, type Shell } from './shell.js';

const KEY = Buffer.alloc(32, 7).toString('base64');
const QUESTION = /\[y\/N\]/;

for (const driver of DURABLE_DRIVERS) {
  const { name, own, describeOwn } = SERVERS[driver];
  describeOwn(`from a shell, on ${name}`, () => {
    let server;
    let shop: Situations;
    let shell: Shell;
    beforeAll(async () => {
      server = await own();
      const store = { driver, url: server.url, space: newSpace() };
      shop = await makeSituations(store, { encryptionKeys: [KEY] });
      shell = shellIn(driver, { ...variablesFor(store), IDEMPOTENCY_KEYS: KEY });
    });
    afterAll(async () => {
      await shop?.stop();
      await server.stop();
    });
    const crashed = (scope: string, key = 'k1') => crash(shop.backend, { scope, key });
    const stateOf = async ({ id }) => (await shop.operator.inspect({ id }))?.state;

    test('without the encryption key, records are shown as sealed and left alone', async () => {
      const blind = (args: string) => shell.sh(`IDEMPOTENCY_KEYS= idempotency-keys ${args}`);
      const remedy = expect.stringContaining('Set IDEMPOTENCY_KEYS');
      const { id } = shop.stepInDoubt;
      const list = await blind('list --json');
      expect(list).toMatchObject({ code: 0, stderr: remedy });
      expect(list.objects.find((it) => it.id === id)).toMatchObject({ state: 'unreadable' });
      expect(await blind('stats')).toMatchObject({ code: 0, stderr: remedy });
      expect(await blind(`show ${id}`)).toMatchObject({ code: 6, stderr: remedy });
      expect(await blind(`free ${id} --yes`)).toMatchObject({ code: 4, stderr: remedy });
      expect(await stateOf({ id })).toBe('unknown');
    });

    test("a handler that crashed is found by the customer's key, and given its reply", async () => {
      const { id, key, effects, retry } = shop.crashed;
      expect((await shell.run(`show '"${key}"' --derive charge --json`)).objects).toMatchObject([
        { id, note: { order: 7 }, derivedKeys: { charge: effects()[0]!.derivedKey } },
      ]);
      const body = '{"id":12345678901234567890}';
      const resolve = `resolve ${id} --status 201 --body '${body}' --header 'Location: /orders/7'`;
      expect(await shell.run(resolve, 'yes\n')).toMatchObject({
        code: 5,
        stdout: '',
        stderr: expect.stringContaining('Retries get this 201 reply'),
      });
      expect((await retry()).code).toBe('OUTCOME_UNKNOWN');

      expect(await shell.run(`${resolve} --yes`)).toMatchObject({
        code: 0,
        stdout: 'Changed 1 record.\n',
      });
      expect(await retry()).toMatchObject({
        status: 201,
        text: body,
        headers: { location: '/orders/7', 'content-type': 'application/json; charset=utf-8' },
      });
      expect(effects()).toHaveLength(1);
    });

    test('a step in doubt is given its value, and the retry does the rest', async () => {
      const { id, effects, retry } = shop.stepInDoubt;
      const { stdout } = await shell.run(`show ${id}`);
      expect(stdout).toContain(
        `charge  in-doubt  ${effects()[1]!.derivedKey}  The card provider hung up.`,
      );
      expect(await shell.run(`free ${id} --step card --yes`)).toMatchObject({
        code: 4,
        stderr: expect.stringContaining("Its steps: 'order', 'charge'"),
      });
      expect((await shell.run(`free ${id}`)).stderr).toContain('Warning: Steps that are done');

      const resolved = await shell.run(
        `resolve ${id} --step charge --value @- -y`,
        '{"id":"ch_1"}',
      );
      expect(resolved.code).toBe(0);
      expect((await shell.run(`free ${id} --yes`)).code).toBe(4);
      expect((await retry()).json).toEqual({
        order: { id: 'order_cart-1' },
        charge: { id: 'ch_1' },
      });
      expect(effects().map((effect) => effect.name)).toEqual(['order', 'charge', 'receipt']);
    });

    test('200 records are settled at once, and no others', async () => {
      const other = await crashed('bystander');
      const [freed, ...crowd] = shop.crowd;
      const filter = "--handler 'POST /payouts'";
      expect((await shell.run('stats --json')).objects[0].handlers[0]).toMatchObject({
        unknown: 200,
      });
      expect((await shell.run(`free ${filter} --older-than 1h --yes`)).code).toBe(3);
      expect((await shell.run(`free ${freed!.id} --yes`)).code).toBe(0);
      expect(await freed!.retry()).toMatchObject({ status: 201, replayed: false });

      const result = await shell.run(
        `resolve ${filter} --status 202 --body '{"a":1}' --yes --json`,
      );
      expect(result).toMatchObject({ code: 0, stderr: expect.stringContaining('For 199 records') });
      expect(new Set(result.objects)).toEqual(
        new Set(crowd.map(({ id }) => ({ id, changed: true }))),
      );
      for (const { retry } of crowd)
        expect(await retry()).toMatchObject({ status: 202, json: { a: 1 } });
      expect(await stateOf(other)).toBe('unknown');
    });

    test('a wrong reply is replaced by key and scope or by id, and erased', async () => {
      const { id, key, scope, retry, effects } = shop.wrongReply;
      const resolve = `resolve --key ${key} --scope ${scope} --status 201 --body '{"refunded":45}' -y`;
      expect(await shell.run(resolve)).toMatchObject({
        code: 4,
        stderr: expect.stringContaining('add --replace'),
      });
      const [seen] = (await shell.run(`show ${key} --scope ${scope} --json`)).objects;
      expect(seen).toMatchObject({ id, result: { body: '{"refunded":4500}' } });
      expect((await shell.run(`${resolve} --replace`)).code).toBe(0);
      expect((await retry()).json).toEqual({ refunded: 45 });

      const pinned = (revision: string) =>
        shell.run(
          `resolve ${id} --status 200 --body hi --header 'Content-Type: text/plain' --revision ${revision} -y`,
        );
      expect((await pinned(seen.revision)).code).toBe(4);
      expect((await pinned((await shop.operator.inspect({ id }))!.revision)).code).toBe(0);
      expect(await retry()).toMatchObject({ status: 200, text: 'hi' });

      expect((await shell.run(`resolve ${id} --erase --yes`)).code).toBe(0);
      expect([(await retry()).status, effects().length]).toEqual([410, 1]);
    });

    test('of commands that settle one record, one succeeds, also if another comes late', async () => {
      const { id } = await crashed('race');
      const settle = (value: number) => shell.run(`resolve ${id} --value ${value} --yes`);
      const codes = (await Promise.all([0, 1, 2].map(settle))).map(({ code }) => code);
      expect([...codes].sort((a, b) => a! - b!)).toEqual([0, 4, 4]);
      expect((await settle(3)).code).toBe(4);
      expect((await shop.operator.inspect({ id }))!.result).toEqual({ value: codes.indexOf(0) });
    });

    test('no command overrules a live owner', async () => {
      const { id, retry } = await shop.startRunning('running');
      for (const change of ['free', 'resolve --status 201', 'resolve --erase']) {
        expect((await shell.run(`${change} ${id} --yes --replace --json`)).objects).toEqual([
          { id, changed: false, reason: expect.stringContaining('The work is running') },
        ]);
      }
      expect((await retry()).code).toBe('IN_PROGRESS');
    });

    test('a record that cannot be read is shown as such, and hides no other', async () => {
      const damaged = await crash(shop.backend, { scope: 'mixed', key: 'bad' }, { label: '?' });
      const whole = await crashed('mixed');
      const { code, stdout } = await shell.run('list');
      expect(code).toBe(0);
      expect(stdout).toMatch(/^- +unreadable .* Its label is damaged\.$/m);
      expect(stdout).toContain(whole.id);
      expect((await shell.run(`free ${damaged.id} --yes`)).code).toBe(4);
      expect((await shell.run(`free ${damaged.id} --yes --unreadable`)).code).toBe(0);
      expect(await stateOf(damaged)).toBeUndefined();
    });

    test('the console is served until a signal ends it', async () => {
      const { child, until, ended } = shell.start('exec idempotency-keys console --json');
      try {
        const { url } = JSON.parse(await until(/\n/));
        const page = await fetch(url);
        expect([page.status, await page.text()]).toEqual([200, expect.stringContaining('<html')]);
        expect(await shell.run(`console --port ${new URL(url).port}`)).toMatchObject({
          code: 1,
          stderr: expect.stringContaining('Choose another --port'),
        });
      } finally {
        child.kill('SIGINT');
      }
      expect((await ended).code).toBe(0);
    });

    describeWith(SCRIPT, INSTALL_SCRIPT)('on a terminal', () => {
      test('any answer but yes changes nothing', async () => {
        const record = await crashed('asked');
        for (const answer of ['\n', 'no\n', '\u0004']) {
          const { child, until, ended } = shell.atTerminal(`idempotency-keys free ${record.id}`);
          await until(QUESTION);
          child.stdin.write(answer);
          expect((await ended).code).toBe(5);
        }
        expect(await stateOf(record)).toBe('unknown');
      });

      test('a yes changes only what was previewed, and is still as it was then', async () => {
        const [plain, revived, settled] = await Promise.all(
          ['a', 'b', 'c'].map((key) => crashed('bulk', key)),
        );
        const { child, until, ended } = shell.atTerminal('idempotency-keys free --handler bulk');
        expect(await until(QUESTION)).toContain('Change 3 records?');
        const late = await crashed('bulk', 'late');
        await shop.backend.renew(revived!.id, revived!.owner, 600_000);
        await shell.run(`resolve ${settled!.id} --value 1 --yes`);
        child.stdin.write('y\n');

        expect(await ended).toMatchObject({
          code: 4,
          stdout: expect.stringContaining('Changed 1 of 3'),
        });
        expect(await Promise.all([plain!, revived!, settled!, late].map(stateOf))).toEqual([
          undefined,
          'in-progress',
          'finished',
          'unknown',
        ]);
      });
    });
  });
}
