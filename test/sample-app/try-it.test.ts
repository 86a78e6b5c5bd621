import { execFile } from 'node:child_process';
import { cp, mkdtemp, readFile, rm, symlink } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { describeWith } from '../support/describe-with.js';
import { findProgram } from '../support/programs.js';
import { startSampleApp, type SampleApp } from './sample-app.js';

/** The page whose first sh block under "Try it" is run. */
const PAGE = 'README.md';

const CHECKOUT = [
  'package.json',
  'nest-cli.json',
  'tsconfig.json',
  'tsconfig.build.json',
  'scripts',
  'src',
  'sample-app',
];
const run = promisify(execFile);

describeWith(findProgram('curl'), 'apt-get install curl')('npm start in a fresh copy', () => {
  let folder: string;
  let app: SampleApp;

  beforeAll(async () => {
    folder = await mkdtemp(join(tmpdir(), 'idempotency-sample-'));
    const filter = (path) => path !== join('sample-app', 'build');
    for (const name of CHECKOUT) await cp(name, join(folder, name), { recursive: true, filter });
    // These two steps are what `npm install` leaves behind.
    await symlink(resolve('node_modules'), join(folder, 'node_modules'));
    await run('npm', ['run', 'prepare'], { cwd: folder });
    app = await startSampleApp(
      { CARD_DELAY_MS: '', RECOVERY_INTERVAL_MS: '' },
      ['npm', 'start'],
      folder,
    );
  }, 300_000);

  afterAll(async () => {
    await app?.stop();
    await rm(folder, { recursive: true, force: true });
  });

  it('listens on loopback only, and serves the page and its script', async () => {
    expect(new URL(app.url).hostname).toBe('127.0.0.1');
    expect(await (await fetch(app.url)).text()).toContain('<script type="module" src="page.js">');
    expect(await (await fetch(`${app.url}/page.js`)).text()).toContain('Idempotency-Key');
  });

  it('serves the console from the built package', async () => {
    const textOf = async (query: string) => (await fetch(`${app.url}/console${query}`)).text();
    expect(await textOf('')).toContain('<title>Idempotency console</title>');
    expect(await textOf('?asset=script')).toContain('Nothing is stuck');
    expect(await textOf('?asset=style')).toContain('prefers-color-scheme');
  });

  it(`answers the curl lines of ${PAGE} as they say`, async () => {
    const [, block] = /^#+ Try it$.*?^```sh\n(.*?)^```/ms.exec(await readFile(PAGE, 'utf8'))!;
    const script = block!.replaceAll('localhost:3000', `localhost:${new URL(app.url).port}`);
    const { stdout } = await run('sh', ['-c', script]);

    const [order, ...otherOrders] = await app.get('/orders');
    const lines = stdout.trim().split(/\r?\n/);
    expect(lines.slice(0, -1)).toEqual([
      'HTTP/1.1 409 Conflict',
      expect.stringContaining('IDEMPOTENCY_IN_PROGRESS'),
      'HTTP/1.1 201 Created',
      JSON.stringify(order),
      'HTTP/1.1 201 Created',
      expect.stringMatching(/^Idempotent-Replayed: true$/i),
      JSON.stringify(order),
      expect.stringContaining('HTTP/1.1 422'),
      expect.stringContaining('IDEMPOTENCY_PAYLOAD_MISMATCH'),
    ]);
    expect(JSON.parse(lines.at(-1)!)).toMatchObject([{ id: order.chargeId, amountCents: 1400 }]);
    expect(otherOrders).toEqual([]);
  });
});
