import { gzipSync } from 'node:zlib';
import { afterAll, afterEach, beforeAll, expect, it } from '@jest/globals';
import { build } from 'esbuild';
import type { Browser, BrowserContext, Page } from 'playwright-core';
import { CHROMIUM, launchBrowser } from '../sample-app/browser.js';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { pausedWork } from '../support/latch.js';
import { answer, RAMEN, startShop } from './shop.js';

const { outputFiles, metafile } = await build({
  entryPoints: ['src/client/index.ts'],
  bundle: true,
  minify: true,
  platform: 'browser',
  globalName: 'client',
  metafile: true,
  write: false,
});
const script = outputFiles[0]!.text;

it('bundles for a browser from its own folder alone, in a few kilobytes', () => {
  expect(Object.keys(metafile.inputs).filter((file) => !file.startsWith('src/client/'))).toEqual(
    [],
  );
  expect(script.length).toBeLessThan(10_000);
  expect(gzipSync(script).length).toBeLessThan(4500);
});

describeWith(CHROMIUM, 'apt-get install chromium')('the client in Chromium', () => {
  const PAGE = `<script>${script};
    const open = (name = 'checkout', options) => new client.Intent(name, { user: () => null, ...options });
    const pay = (name, options) => open(name).send('orders', ${JSON.stringify(RAMEN)}, options)
      .catch(({ code, message }) => ({ code, message }));
  </script>`;
  let browser: Browser;
  let context: BrowserContext;

  beforeAll(async () => {
    // Unlike the loopback address, this name makes no secure context.
    browser = await launchBrowser(
      '--host-resolver-rules=MAP shop.test 127.0.0.1',
      '--no-proxy-server',
    );
  }, 120_000);
  afterEach(() => context.close());
  afterAll(() => browser?.close());

  async function start(host = '127.0.0.1') {
    const shop = await startShop({
      configure: (app) => app.use('/page', (_, response) => response.type('html').send(PAGE)),
    });
    context = await browser.newContext();
    async function openTab(): Promise<Page> {
      const tab = await context.newPage();
      await tab.goto(`${shop.origin.replace('127.0.0.1', host)}/page`);
      return tab;
    }
    return { shop, openTab, tab: await openTab() };
  }

  it.each([
    ['with', '127.0.0.1', ['object', 'function']],
    ['without', 'shop.test', ['undefined', 'undefined']],
  ])('gives racing tabs one key, %s navigator.locks and randomUUID', async (_, host, types) => {
    const { shop, tab, openTab } = await start(host);
    const tabs = [tab, await openTab(), await openTab()];
    expect(await tab.evaluate('[typeof navigator.locks, typeof crypto.randomUUID]')).toEqual(types);
    const race = `new Promise((go) => setTimeout(go, ${Date.now() + 300} - Date.now()))
      .then(() => Promise.all(Array.from({ length: 20 }, (_, index) => pay('cart-' + index))))`;
    const [first, ...others] = await Promise.all(tabs.map((one) => one.evaluate<any[]>(race)));
    expect(first!.map(({ state }) => state)).toEqual(Array(20).fill('done'));
    expect(others).toEqual([first, first]);
    expect([shop.runs, shop.keys().length]).toEqual([20, 20]);
  });

  it('goes on after its tab was closed in the middle of a send', async () => {
    const { shop, tab, openTab } = await start();
    const work = pausedWork();
    shop.work = work.run;
    await tab.evaluate('void pay()');
    await work.started;
    await tab.close();
    work.end();
    const outcome = await (await openTab()).evaluate('open().resume()');
    expect([outcome, shop.runs]).toMatchObject([{ state: 'done', body: { run: 1 } }, 1]);
  });

  it('retries as soon as the network is back', async () => {
    const { tab } = await start();
    await context.setOffline(true);
    // With the clock stopped, no pause ends by itself.
    await tab.clock.pauseAt(Date.now() + 1000);
    await tab.evaluate('window.paid = pay(undefined, { onRetry: () => (window.waits = true) }); 0');
    await eventually(async () => expect(await tab.evaluate('window.waits')).toBe(true));
    await context.setOffline(false);
    expect(await tab.evaluate('paid')).toMatchObject({ state: 'done' });
  });

  it('does not take the page behind a redirect for a receipt', async () => {
    const { shop, tab } = await start();
    shop.mishaps.push(...Array(2).fill(answer(302, { Location: '/page' })));
    expect(await tab.evaluate('pay()')).toMatchObject({ state: 'pending', reason: 'unconfirmed' });
  });

  it('sends nothing when the storage is full', async () => {
    const { shop, tab } = await start();
    const devtools = await context.newCDPSession(tab);
    await devtools.send('Storage.overrideQuotaForOrigin', { origin: shop.origin, quotaSize: 1 });
    expect(await tab.evaluate('pay()')).toMatchObject({
      code: 'STORAGE_FAILED',
      message: expect.stringContaining('Quota'),
    });
    expect(shop.requests).toEqual([]);
  });

  it('sends nothing when the storage is missing, and takes an asynchronous one', async () => {
    const { shop, tab } = await start();
    await tab.evaluate('delete window.indexedDB');
    expect(await tab.evaluate('pay()')).toMatchObject({ code: 'STORAGE_FAILED' });
    expect(shop.requests).toEqual([]);

    const outcomes = await tab.evaluate(`{
      const later = (method) => async (...args) => sessionStorage[method](...args);
      const storage = { getItem: later('getItem'), setItem: later('setItem') };
      Promise.all([1, 2].map(() => open('checkout', { storage }).send('orders', { dish: 'tea' })));
    }`);
    expect(outcomes).toMatchObject(Array(2).fill({ state: 'done', body: { run: 1 } }));
  });

  it('refuses localStorage, in which two tabs could each make a key', async () => {
    const { tab } = await start();
    await expect(tab.evaluate("open('checkout', { storage: localStorage })")).rejects.toThrow(
      'Leave storage out in a browser',
    );
  });
});
