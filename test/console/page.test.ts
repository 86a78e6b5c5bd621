import { createServer, request } from 'node:http';
import type { AddressInfo } from 'node:net';
import { once } from 'node:events';
import { afterEach, expect, it, jest } from '@jest/globals';
import { MemoryBackend, Resumable, type Attempt } from 'nestjs-idempotency-keys';
import { serveConsole } from '../../src/console/standalone.js';
import { standaloneOperator } from '../../src/core/operator/standalone.js';
import { crash, fail, leaveUnknown } from '../operator/support.js';
import { eventually } from '../support/eventually.js';
import { recipe } from '../support/recipe.js';
import { startApp } from '../support/app.js';
import { describeInChromium, useBrowser } from './browsing.js';
import { ANYONE, startConsole } from './console-app.js';

const MARKUP = `<img src=x onerror=alert(1)><b>${'W'.repeat(60)}</b>`;

class Checkout {
  isBroken = true;
  charges = 0;

  @Resumable('checkout')
  async place(attempt: Attempt) {
    await attempt.note(MARKUP);
    await attempt.step('charge', () => ++this.charges);
    const ship = () => (this.isBroken ? Promise.reject(new Error(MARKUP)) : 'shipped');
    return attempt.step('ship', ship, { onUnknown: 'rerun' });
  }
}

describeInChromium("the console's page", () => {
  const open = useBrowser();
  const closers: (() => unknown)[] = [];
  afterEach(() => Promise.all(closers.splice(0).map((close) => close())));

  async function start(guard = ANYONE, configure?) {
    const [backend, checkout] = [new MemoryBackend(), new Checkout()];
    const providers = [{ provide: Checkout, useValue: checkout }];
    const options = { backend, recoveryIntervalMs: 3_600_000 };
    const app = await startConsole({ options, providers, configure }, [guard]);
    const { service } = app;
    return {
      ...app,
      backend,
      checkout,
      leave: (key: string, scope = 'payout') => leaveUnknown(service, { scope, key }),
      interrupt: (key: string) =>
        service
          .run({ scope: 'cart', key, steps: true }, (attempt) => checkout.place(attempt))
          .catch(() => undefined),
      listed: async () => (await service.listUnknown()).records.map(({ key }) => key).sort(),
    };
  }

  it('pages through a filter, and comes back from a record to the same page', async () => {
    const app = await start();
    const keys = Array.from({ length: 30 }, (_, at) => `p${at}`);
    for (const key of keys) await Promise.all([app.leave(key), app.leave(`m${key}`, 'mail')]);
    const tab = await open(app.address);
    await tab.page.getByLabel('Handler').selectOption('payout');
    await eventually(async () => expect((await tab.keys()).join()).toMatch(/^(p\d+,?){25}$/));
    const first = await tab.keys();
    await tab.button('Next').click();
    await tab.shows('nav', 'Page 2');
    const second = await tab.keys();
    expect([...first, ...second].sort()).toEqual(keys.sort());

    await tab.link(second[0]!).click();
    await tab.link('← Unknown records').click();
    await eventually(async () => expect(await tab.keys()).toEqual(second));
    await tab.page.getByLabel('Older than').selectOption({ label: '1 hour' });
    await tab.shows('main', 'No record matches');
  });

  it('changes only the records that its confirmation showed, as it showed them', async () => {
    const app = await start();
    for (const key of ['shown', 'changed']) await app.leave(key);
    await app.leave('other', 'mail');
    const tab = await open(`${app.address}#handler=payout`);
    await tab.button('Free all').click();
    await tab.shows('dialog', 'the next retry runs all of the work again');

    await app.leave('late');
    const changed = await app.service.inspect({ scope: 'payout', key: 'changed' });
    await app.service.resolve(changed!, { free: true });
    await app.leave('changed');
    await tab.confirm('Free 2 records');
    await tab.shows('#notice', /Freed 1 record\..*has changed.*changed/s);
    expect(await app.listed()).toEqual(['changed', 'late', 'other']);
  });

  it('takes no double click or second Enter for a confirmation, and works by keyboard', async () => {
    const app = await start();
    await app.leave('p1');
    const { page, ...tab } = await open(app.address);
    async function tabTo(target) {
      await target.waitFor();
      for (let presses = 0; presses < 30; presses++) {
        if (await target.evaluate((node) => node.matches(':focus'))) return;
        await page.keyboard.press('Tab');
      }
      throw new Error(`Tab never reached ${target}.`);
    }
    const free = tab.dialog.getByRole('button', { name: 'Free' });
    await tabTo(tab.link('p1'));
    await page.keyboard.press('Enter');

    await tab.button('Free').dblclick();
    await free.dblclick({ force: true });
    await page.keyboard.press('Escape');
    await tab.dialog.waitFor({ state: 'detached' });
    await page.keyboard.press('Enter');
    await tab.box.waitFor();
    await page.keyboard.press('Enter');
    await page.keyboard.press('Enter');
    await tabTo(tab.box);
    expect(await app.listed()).toEqual(['p1']);

    await page.keyboard.press('Space');
    await tabTo(free);
    await page.keyboard.press('Enter');
    await tab.shows('#notice:focus', 'Freed the record.');
    await tab.shows('main', 'No record has this id');
    expect(await app.listed()).toEqual([]);
  });

  it('resumes a method, says why if it fails again, and repeats no step', async () => {
    const app = await start();
    for (const key of ['c1', 'c2']) await app.interrupt(key);
    await app.leave('plain');
    const tab = await open(app.address);
    await tab.link('c1').click();
    await tab.button('Resume').click();
    await tab.confirm('Resume');
    await tab.shows('#notice', `The method ran and did not finish. ${MARKUP}`);

    app.checkout.isBroken = false;
    await tab.link('← Unknown records').click();
    await tab.button('Resume all').click();
    await tab.shows('dialog', /left alone.*no step in a @Resumable\(\) method.*plain/s);
    await tab.confirm('Resume 2 records');
    await tab.shows('#notice', 'Resumed 2 records.');
    expect([await app.listed(), app.checkout.charges]).toEqual([['plain'], 2]);
  });

  it('keeps a value that is not JSON from going further, and erases a record', async () => {
    const app = await start();
    await app.leave('p1');
    const tab = await open(app.address);
    await tab.link('p1').click();
    await tab.button('Resolve').click();
    for (const [text, problem] of [
      ['{id: 7}', 'must be JSON'],
      ['{"id": 12345678901234567890}', 'would lose digits'],
    ]) {
      await tab.type('Value', text!);
      await tab.button('Review').click();
      await tab.shows('dialog', problem!);
    }
    await tab.button('Cancel').click();
    await tab.button('Erase').click();
    await tab.confirm('Erase');
    await tab.shows('main', 'Result not kept');
    const retry = app.service.run({ scope: 'payout', key: 'p1' }, fail);
    await expect(retry).rejects.toMatchObject({ code: 'IDEMPOTENCY_RESPONSE_NOT_KEPT' });
  });

  it.each(['light', 'dark'] as const)(
    'shows markup as text, fits a phone and passes an audit in %s',
    async (colorScheme) => {
      const app = await start();
      await app.interrupt(MARKUP);
      await crash(app.backend, { scope: 'payout', key: 'damaged' }, { label: '?' });
      const tab = await open(app.address, { colorScheme, viewport: { width: 320, height: 640 } });
      await tab.shows('table', /Its label is damaged\.\s+Unreadable/);
      await tab.page.getByText('Find a finished record').click();
      await tab.audit();

      await tab.link(MARKUP).click();
      await tab.shows('.timeline', MARKUP);
      await tab.shows('section:has(h3:text("Note"))', MARKUP);
      await tab.audit();
      await tab.button('Resolve step ship').click();
      await tab.audit();
      await tab.button('Cancel').click();
      await tab.button('Free').click();
      await tab.shows('dialog', 'Steps that are done will run a second time.');
      await tab.audit();
      expect(await tab.page.locator('img, b').count()).toBe(0);
    },
  );

  it('copies a derived key', async () => {
    const app = await start();
    await app.interrupt('c1');
    const record = (await app.service.inspect({ scope: 'cart', key: 'c1' }))!;
    const permissions = ['clipboard-read', 'clipboard-write'];
    const tab = await open(`${app.address}#record=${record.id}`, { permissions });
    await tab.button('Copy the key of ship').click();
    await tab.shows('main', 'Copied');
    expect(await tab.page.evaluate('navigator.clipboard.readText()')).toBe(
      record.deriveKey('ship'),
    );
  });

  it('shows no counts while the store is down, and calls no change done', async () => {
    const app = await start();
    for (let at = 0; at < 25; at++) await app.leave(`p${at}`);
    const tab = await open(app.address);
    await tab.button('Free all').click();
    await tab.box.waitFor();
    const spies = (['read', 'listLapsed'] as const).map((method) =>
      jest.spyOn(app.backend, method).mockRejectedValue(new Error('ECONNREFUSED')),
    );
    await tab.confirm('Free 25 records');
    await tab.shows('#notice', /not confirmed.*may have been made.*Stopped before 5 records/s);
    await tab.shows('main', 'The store cannot be read: ECONNREFUSED');
    await tab.shows('[aria-label=Counts]', /^There are no counts\.\D+$/);

    for (const spy of spies) spy.mockRestore();
    await tab.button('Try again').click();
    await tab.shows('.tiles', /Unknown\s+25/);
  });

  it('says that the store has lost records', async () => {
    const backend = Object.assign(new MemoryBackend(), {
      start: async ({ reportDataLoss }) => reportDataLoss('Redis restarted empty.'),
    });
    const tab = await open((await startConsole({ options: { backend } })).address);
    await tab.shows('main', /lost records.*Redis restarted empty.*Nothing is stuck/s);
  });

  it('asks for a new sign-in once the guard refuses', async () => {
    let isSignedIn = true;
    const tab = await open((await start({ canActivate: () => isSignedIn })).address);
    await tab.shows('main', 'Nothing is stuck');
    isSignedIn = false;
    await tab.button('Refresh').click();
    await tab.shows('main', 'Sign in again');
  });

  it("signs in with the manual's HTTP Basic guard", async () => {
    const process = { env: { CONSOLE_PASSWORD: 'sesame' } };
    const { OperationsModule } = await recipe('console.md', 'BasicGuard', { process });
    const app = await startApp({ imports: [OperationsModule] });
    const address = `${app.url}/admin/idempotency`;
    const as = (password: string) => ({ httpCredentials: { username: 'operator', password } });
    await (await open(address, as('sesame'))).shows('main', 'Nothing is stuck');
    await (await open(address, as('other'))).shows('body', 'Unauthorized');
  });

  it('works over plain HTTP behind a proxy that rewrites Host and the path', async () => {
    const app = await start(ANYONE, (nest) => nest.enableCors({ origin: true, credentials: true }));
    await app.leave('p1');
    const proxy = createServer((incoming, outgoing) => {
      // A browser sends this header only to HTTPS and to loopback.
      const { 'sec-fetch-site': _site, host: _host, ...headers } = incoming.headers;
      const url = app.url + incoming.url!.replace('/tools/keys', '/ops');
      const onward = request(url, { method: incoming.method, headers, agent: false }, (answer) =>
        answer.pipe(outgoing.writeHead(answer.statusCode!, answer.headers)),
      );
      incoming.pipe(onward.on('error', () => outgoing.destroy()));
    });
    await once(proxy.listen(0, '127.0.0.1'), 'listening');
    closers.push(() => proxy.close().closeAllConnections());

    const tab = await open(`http://127.0.0.1:${(proxy.address() as AddressInfo).port}/tools/keys/`);
    await tab.button('Free all').click();
    await tab.confirm('Free 1 record');
    await tab.shows('main', 'Nothing is stuck');
  });

  it('works outside the app, where it cannot resume', async () => {
    const app = await start();
    await app.interrupt('c1');
    const operator = standaloneOperator(app.backend, console);
    const served = await serveConsole(operator, { port: 0, log: () => undefined });
    closers.push(() => served.close());
    const tab = await open(served.url);
    await tab.link('c1').click();
    await tab.shows('main', 'Only a console inside the app can resume');
    await tab.button('Resolve step ship').click();
    await tab.page.getByLabel('The step had no effect').check();
    await tab.button('Review').click();
    await tab.confirm('Resolve');
    await tab.shows('.timeline', 'Will run again');
  });
});
