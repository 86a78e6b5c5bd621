import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import type { IdempotencyBackend } from 'nestjs-idempotency-keys';
import { age, printable, widthOf } from '../../src/cli/text.js';
import { idOf } from '../../src/core/format/identity.js';
import { SERVERS } from '../faults/servers.js';
import { newSpace, openStore } from '../faults/stores.js';
import { crash } from '../operator/support.js';
import { shellIn, variablesFor, type Shell } from './shell.js';

const ID = 'A'.repeat(43);

test.each([
  ['list', 'set IDEMPOTENCY_URL'],
  ['list --url ""', 'Is a shell variable unset?'],
  ['list --url app:hunter2@localhost', 'The URL is malformed'],
  ['list --url postgres://app:12/hunter2@localhost', '%2F'],
  ["list --url 'postgres://app:12?hunter2@localhost'", '%3F'],
  ['list --url ftp://app:hunter2@localhost', 'must begin with one of redis:'],
  ['list --ulr=redis://:hunter2@localhost', "no option '--ulr'"],
  ['list redis://:hunter2@localhost', 'Put --url before the URL'],
  ['redis://:hunter2@localhost list', 'Begin with a subcommand'],
  ['lsit --url redis://:hunter2@localhost', 'Begin with a subcommand'],
  ['list --limit redis://:hunter2@localhost', '--limit takes a number'],
  ['list --url redis://localhost --table keys', 'Redis has no --table'],
  ['list --handler POST /payments', 'Quote a value with spaces'],
  ['list --older-than 60', 'with its unit'],
  ['free --yes', 'Name the records in one way'],
  ['free --handler --yes', '--handler needs a value'],
  ['free --handler a --handler b', 'given twice'],
  [`free ${ID} --all`, 'Name the records in one way'],
  ['free pay-1', "not a record's id"],
  ['free --key pay-1', 'both --key and --scope'],
  ['free --all --revision 1', '--revision is for one record'],
  [`resolve ${ID}`, 'Give the outcome'],
  [`resolve ${ID} --status 201 --body {id:7}`, '--body is not JSON'],
  [`resolve ${ID} --status 201 --body @missing.json`, 'cannot be read'],
  [`resolve ${ID} --status 201 --header Location`, "takes 'Name: value'"],
  [`resolve ${ID} --status 201 --erase`, 'does not go with'],
  [`resolve ${ID} --step charge --status 201`, 'For a success, give --value'],
  [`resolve ${ID} --value '{"id":12345678901234567890}'`, 'Put it in quotes'],
])('%s fails with one line that says why', async (args, message) => {
  const { code, stdout, stderr } = await shellIn('bare').run(args);
  expect([code, stdout, stderr.split('\n')]).toEqual([
    2,
    '',
    [expect.stringContaining(message), ''],
  ]);
  expect(stderr).not.toContain('hunter2');
});

test('a malformed encryption key is not printed', async () => {
  const shell = shellIn('bare', { IDEMPOTENCY_KEYS: 'hunter2' });
  const { code, stderr } = await shell.run('list --url redis://localhost');
  expect([code, stderr]).toEqual([2, expect.stringContaining('Key 1 of IDEMPOTENCY_KEYS')]);
  expect(stderr).not.toContain('hunter2');
});

test.each(['list', 'show', 'resolve', 'free', 'stats', 'migrate', 'console'])(
  'the help of %s has examples whose input it accepts',
  async (name) => {
    // Without a driver, a command whose input is right gets as far as loading one.
    const shell = shellIn('bare', { DATABASE_URL: 'postgres://localhost' });
    const { stdout } = await shell.run(`${name} --help`);
    const examples = stdout.match(/^ {2}idempotency-keys .*/gm)!;
    expect(examples.length).toBeGreaterThan(1);
    for (const example of examples) {
      const { stderr } = await shell.sh(example.replace(' ID ', ` ${ID} `));
      expect(stderr).toMatch(example.includes('--sql') ? /^$/ : /npm install/);
    }
  },
);

test('text is measured and escaped for a terminal', () => {
  expect([0, 59_999, 3_725_000, 90_000_000].map(age)).toEqual(['0s', '59s', '1h 2m', '1d 1h']);
  expect(['key', '注文', 'e\u0301', '💳'].map(widthOf)).toEqual([3, 4, 1, 2]);
  expect(printable('é\n\u007f\u{e0041}')).toBe(String.raw`é\n\u007f\udb40\udc41`);
});

SERVERS.ioredis.describeOwn('with records', () => {
  let server;
  let backend: IdempotencyBackend;
  let close: () => unknown;
  let shell: Shell;
  beforeAll(async () => {
    server = await SERVERS.ioredis.own();
    const store = { driver: 'ioredis', url: server.url, space: newSpace() } as const;
    ({ backend, close } = await openStore(store));
    shell = shellIn('ioredis', variablesFor(store));
  });
  afterAll(async () => {
    close();
    await server.stop();
  });

  test("a client's key cannot forge a line or steer the terminal", async () => {
    const key = 'a\r\nState  done\u001b[2J\u009b\u202e';
    const { id } = await crash(backend, { scope: 'forged', key });
    const escaped = String.raw`a\r\nState  done\u001b[2J\u009b\u202e`;
    for (const args of ['list --handler forged', `show ${id}`, `show ${id} --json`, `free ${id}`]) {
      const { stdout, stderr } = await shell.run(args);
      expect(stdout + stderr).toContain(escaped);
      expect(stdout + stderr).toMatch(/^[\n -~]*$/);
    }
    expect((await shell.run(`show ${id} --json`)).objects).toMatchObject([{ key }]);
  });

  test('columns line up, and a slip in the handler names those that there are', async () => {
    for (const key of ['k', 'a longer key']) await crash(backend, { scope: 'table', key });
    const lines = (await shell.run('list --handler table')).stdout.trimEnd().split('\n');
    expect(lines.map((line) => line.search(/(WHY|-)$/))).toEqual(
      Array(3).fill(lines[0]!.length - 3),
    );
    expect((await shell.run('list --handler tabel')).stderr).toMatch(/No record matches.*'table'/);
  });

  test.each(['-', '--'])('an id may begin with %s', async (start) => {
    let key = 0;
    const identity = { kind: 'service', operation: '', scope: 'dashes' } as const;
    while (!idOf({ ...identity, key: `${key}` }).match(`^${start}\\w`)) key++;
    const { id } = await crash(backend, { scope: 'dashes', key: `${key}` });
    expect((await shell.run(`resolve ${id} --value -5 --yes`)).code).toBe(0);
    expect((await shell.run(`show --json ${id}`)).objects).toMatchObject([
      { id, result: { value: -5 } },
    ]);
  });

  test('an id from a log may keep its quotes, and its scope', async () => {
    const { id } = await crash(backend, { scope: 'logged', key: 'k1' });
    for (const scope of ['', '--scope logged']) {
      expect((await shell.run(`show '"${id}"' ${scope} --json`)).objects).toMatchObject([{ id }]);
    }
  });

  test('a reply is refused for a call that is not HTTP, also once it has finished', async () => {
    const { id } = await crash(backend, { scope: 'service', key: 'k1' });
    const reply = () => shell.run(`resolve ${id} --status 201 --replace --yes`);
    const refusal = { code: 4, stderr: expect.stringContaining('Give --value') };
    expect(await reply()).toMatchObject(refusal);
    expect((await shell.run(`resolve ${id} --value 1 --yes`)).code).toBe(0);
    expect(await reply()).toMatchObject(refusal);
  });

  test('a file may be as Windows saves it, but must be UTF-8', async () => {
    const { id } = await crash(backend, { scope: 'file', key: 'my key' });
    const resolve = (content: Buffer) => {
      writeFileSync(join(shell.cwd, 'the value.json'), content);
      return shell.run(`resolve --key ' "my key" ' --scope file --value '@the value.json' --yes`);
    };
    expect((await resolve(Buffer.from('"Zoë"', 'latin1'))).stderr).toContain('is not UTF-8');
    expect((await resolve(Buffer.from('\uFEFF[\r\n"Zoë"\r\n]\r\n'))).code).toBe(0);
    expect((await shell.run(`show ${id} --json`)).objects[0].result).toEqual({ value: ['Zoë'] });
  });

  test('100,000 records are listed in a heap that could not hold them, or cut short', async () => {
    for (let first = 0; first < 100_000; first += 5000) {
      const keys = Array.from({ length: 5000 }, (_, at) => `${first + at}`.padEnd(400, '.'));
      await Promise.all(keys.map((key) => crash(backend, { scope: 'many', key })));
    }
    const list = 'NODE_OPTIONS=--max-old-space-size=32 idempotency-keys list --handler many';
    expect(await shell.sh(`${list} --json | wc -l`)).toEqual({
      code: 0,
      stdout: '100000\n',
      stderr: '',
    });
    expect(await shell.sh(`${list} | head -3 | wc -l`)).toEqual({
      code: 0,
      stdout: '3\n',
      stderr: '',
    });
    expect((await shell.sh(`${list} --limit 7 --json`)).objects).toHaveLength(7);
  }, 180_000);
});
