import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import fc from 'fast-check';
import type { Browser, Page } from 'playwright-core';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { CHROMIUM, launchBrowser } from './browser.js';
import { startSampleApp, type SampleApp } from './sample-app.js';

const SEED = Number(process.env.SEED ?? 1);
const VISITS = Number(process.env.VISITS ?? 6);

const move = fc.record({
  // Repeats make a move more likely.
  kind: fc.constantFrom(
    ...(['tap', 'tap', 'tap', 'tap in all tabs', 'reload', 'reload', 'open', 'close'] as const),
    ...(['lose reply', 'lose request', 'offline', 'online', 'add a dish', 'new order'] as const),
    ...(['good', 'declined', 'fails-after-charge'] as const),
  ),
  tab: fc.nat(2),
  pauseMs: fc.nat(120),
});
const moves = fc.array(move, { minLength: 25, maxLength: 25 });
const visits = fc.sample(fc.noBias(moves), { seed: SEED, numRuns: VISITS });

describeWith(CHROMIUM, 'apt-get install chromium')(`random visits, seed ${SEED}`, () => {
  let app: SampleApp;
  let browser: Browser;

  beforeAll(async () => {
    [app, browser] = await Promise.all([startSampleApp({ CARD_DELAY_MS: '250' }), launchBrowser()]);
  }, 120_000);
  afterAll(() => Promise.all([browser?.close(), app?.stop()]));

  it.each(visits.map((visit, index) => [index, visit] as const))(
    'visit %d is charged once for each order, and every tab ends with the truth',
    async (_, visit) => {
      const context = await browser.newContext();
      const problems: string[] = [];
      const losses: string[] = [];
      let isOffline = false;
      context.on('weberror', (failure) => problems.push(failure.error().message));
      await context.route('**/orders', async (route) => {
        const loss = route.request().method() === 'POST' && !isOffline && losses.shift();
        if (loss === 'lose reply') await route.fetch().catch(() => undefined);
        await (loss ? route.abort() : route.continue()).catch(() => undefined);
      });
      const setOffline = (offline: boolean) => context.setOffline((isOffline = offline));
      const textOf = (tab: Page, id: string) => tab.locator(`#${id}`).innerText();
      const tap = (tab: Page) => tab.dispatchEvent('#pay', 'click');
      async function load(tab: Page) {
        await setOffline(false);
        await tab.goto(app.url);
        await tab.locator('#lesson:not(:empty)').waitFor();
      }

      let counted = (await app.get('/charges')).length;
      /** The charges since the last order that a customer knowingly left behind. */
      const charges = async () => (await app.get('/charges')).slice(counted);
      async function expectReceipt(tab: Page) {
        const [charge, ...more] = await charges();
        expect(more).toEqual([]);
        const order = charge?.id.replace('ch_', 'ord_');
        const dollars = (charge?.amountCents / 100).toFixed(2);
        expect(await textOf(tab, 'message')).toContain(`Paid $${dollars}. Order ${order} `);
      }

      async function orderAnew(tab: Page) {
        // A running payment must hold the button off, but one that ends just then would not.
        const messages = await Promise.all(context.pages().map((one) => textOf(one, 'message')));
        if (!messages.every((text) => text.startsWith('Paid'))) return;
        await expectReceipt(tab);
        counted++;
        await tab.dispatchEvent('#new-order', 'click');
        for (const one of context.pages()) await one.getByText('none yet').waitFor();
      }

      await load(await context.newPage());
      for (const { kind, tab: index, pauseMs } of visit) {
        const tabs = context.pages();
        const tab = tabs[index % tabs.length]!;
        if (kind === 'tap') await tap(tab);
        else if (kind === 'tap in all tabs') await Promise.all(tabs.map(tap));
        else if (kind === 'reload') await load(tab);
        else if (kind === 'open') await load(tabs.length < 3 ? await context.newPage() : tab);
        else if (kind === 'close') await (tabs.length > 1 ? tab.close() : load(tab));
        else if (kind === 'lose reply' || kind === 'lose request') losses.push(kind);
        else if (kind === 'offline' || kind === 'online') await setOffline(kind === 'offline');
        else if (kind === 'add a dish') await tab.getByLabel('Add Gyoza').dispatchEvent('click');
        else if (kind === 'new order') await orderAnew(tab);
        else await tab.selectOption('#card', kind);
        await sleep(pauseMs);
      }

      // With no further tap, every tab comes to a message that the ledger bears out.
      losses.length = 0;
      await setOffline(false);
      await eventually(async () => {
        const isPaid = (await charges()).length > 0;
        for (const tab of context.pages()) {
          if (isPaid) await expectReceipt(tab);
          else expect(await textOf(tab, 'message')).toMatch(/^(Your card was declined|Tap Pay)/);
        }
      });
      // One who then pays with a good card has one charge, whatever came before.
      const last = context.pages()[0]!;
      await last.selectOption('#card', 'good');
      await eventually(async () => (await tap(last), expectReceipt(last)));
      await context.close();
      expect(problems).toEqual([]);
    },
    120_000,
  );
});
