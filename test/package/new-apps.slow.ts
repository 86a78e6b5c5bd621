import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { send } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import { freePort } from '../support/programs.js';
import { blocksOf } from '../support/recipe.js';
import { pack, run } from './run.js';

const NAME = 'nestjs-idempotency-keys';
const folder = mkdtempSync(join(tmpdir(), 'idempotency-package-'));
let packed: Awaited<ReturnType<typeof pack>>;

beforeAll(async () => void (packed = await pack(folder)));
afterAll(() => rmSync(folder, { recursive: true, force: true }));

test('the tarball holds the build and the manual, and nothing else', () => {
  const tops = new Set(packed.files.map(({ path }) => path.split('/')[0]));
  expect(tops).toEqual(
    new Set(['CHANGELOG.md', 'LICENSE', 'README.md', 'dist', 'docs', 'package.json']),
  );
});

test('publint and attw find nothing', async () => {
  expect(await run('.', 'npx', 'publint', '--strict', packed.tarball)).toContain('All good');
  expect(await run('.', 'npx', 'attw', packed.tarball)).toContain('No problems found');
});

/** Builds the app as its own scripts do, starts it, and taps Pay twice. */
async function expectOneCharge(app: string) {
  await run(app, 'npm', 'run', 'build');
  const port = await freePort();
  const server = spawn(process.execPath, ['dist/main.js'], {
    cwd: app,
    env: { PORT: String(port) },
    stdio: 'ignore',
  });
  const exited = once(server, 'exit');
  try {
    const pay = (amount) =>
      send(`http://127.0.0.1:${port}/payments`, { key: 'k', body: { amount } });
    expect([await eventually(() => pay(45), 60_000), await pay(45), await pay(99)]).toMatchObject([
      { status: 201, json: { charge: 1 }, replayed: false },
      { status: 201, json: { charge: 1 }, replayed: true },
      { status: 422 },
    ]);
  } finally {
    server.kill();
    await exited;
  }
}

describe.each([
  [11, 'CommonJS', []],
  [12, 'ESM', ['--type', 'esm', '--no-interactive', '--no-observe', '--skip-skills']],
])('a new Nest %i app in %s, with the example of the README', (major, _format, flags) => {
  const app = join(folder, `nest-${major}`);
  const node = (...args: string[]) => run(app, process.execPath, ...args);

  beforeAll(async () => {
    await run(
      folder,
      'npx',
      '--yes',
      `@nestjs/cli@${major}`,
      'new',
      `nest-${major}`,
      '-gs',
      '-p',
      'npm',
      '--strict',
      ...flags,
    );
    writeFileSync(join(app, 'src/app.module.ts'), blocksOf('../README.md')[0]!);
    cpSync('test/package/subpaths.ts', join(app, 'src/subpaths.ts'));
    const main = join(app, 'src/main.ts');
    writeFileSync(main, readFileSync(main, 'utf8').replace('?? 3000', "?? 3000, '127.0.0.1'"));
    await run(app, 'npm', 'install', packed.tarball);
  });

  test('charges once, with no driver or integration installed', async () => {
    const { packages } = JSON.parse(readFileSync(join(app, 'package-lock.json'), 'utf8'));
    const optional =
      /node_modules\/(pg|mysql2|mongodb|better-sqlite3|ioredis|redis|@nestjs\/(graphql|microservices|swagger))$/;
    expect(Object.keys(packages).filter((path) => optional.test(path))).toEqual([]);
    await expectOneCharge(app);
  });

  test('gets one copy from import and require', async () => {
    const check = `import('${NAME}').then((esm) => console.log(esm.Idempotent === require('${NAME}').Idempotent))`;
    expect(await node('--input-type=commonjs', '-e', check)).toMatch(/^true/);
  });

  test('has the command', async () => {
    expect(await run(app, 'npx', '--no', 'idempotency-keys', 'BEGIN:k1,a')).toBe('k1: START\n');
  });

  if (major === 11) {
    test('passes a test under its own Jest setup', async () => {
      cpSync('test/package/payments.spec.ts', join(app, 'src/payments.spec.ts'));
      expect(JSON.parse(await run(app, 'npx', 'jest', '--json'))).toMatchObject({
        success: true,
        numPassedTests: 2,
      });
    });
  }

  test('charges once when installed from a git URL', async () => {
    await run(app, 'npm', 'uninstall', NAME);
    await run(
      app,
      'npm',
      'install',
      `git+${pathToFileURL('.').href}#${(await run('.', 'git', 'rev-parse', 'HEAD')).trim()}`,
    );
    await expectOneCharge(app);
  });
});
