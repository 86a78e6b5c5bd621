import { afterAll, afterEach, beforeAll, expect, it } from '@jest/globals';
import axe from 'axe-core';
import type { Browser, Page } from 'playwright-core';
import { send } from '../support/client.js';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { CHROMIUM, launchBrowser } from './browser.js';
import { startSampleApp, type SampleApp } from './sample-app.js';

describeWith(CHROMIUM, 'apt-get install chromium')("the sample app's page", () => {
  let app: SampleApp;
  let browser: Browser;
  let page: Page;
  let problems: string[];

  beforeAll(async () => {
    app = await startSampleApp({ CARD_DELAY_MS: '800' });
    browser = await launchBrowser();
  }, 120_000);

  afterEach(async () => {
    await page.close();
    expect(problems).toEqual([]);
  });

  afterAll(() => Promise.all([browser?.close(), app?.stop()]));

  async function open({ width = 1200, protection = true } = {}) {
    page = await browser.newPage({ viewport: { width, height: 700 } });
    problems = [];
    page.on('pageerror', (error) => problems.push(error.message));
    // Whatever the page needs must come from the app, or it would not work offline.
    await page.route(
      (url) => url.origin !== app.url,
      (route) => (problems.push(route.request().url()), route.abort()),
    );
    await page.goto(app.url);
    await button('Double-tap Pay').waitFor();
    await page.getByRole('switch').setChecked(protection);
  }

  const button = (name: string | RegExp) => page.getByRole('button', { name });
  const textOf = (id: string) => page.locator(`#${id}`).innerText();
  const shows = (id: string, text: string) =>
    eventually(async () => expect(await textOf(id)).toContain(text));
  const outcomes = () =>
    page
      .locator('#timeline li')
      .evaluateAll((rows) =>
        rows.map((row) => [...row.querySelectorAll('.badge')].map((b) => b.textContent).join(', ')),
      );
  const timelineIs = (...expected: string[]) =>
    eventually(async () => expect(await outcomes()).toEqual(expected));
  /** How often a duplicate is told to wait depends on the machine's speed. */
  const answersAre = (...expected: string[]) =>
    eventually(async () =>
      expect((await outcomes()).filter((text) => text !== '409 Still running').sort()).toEqual(
        expected,
      ),
    );

  /** The server's own ledger for the order on the page, which the page must show too. */
  async function expectCharges(...amountsCents: number[]) {
    const key = await textOf('key');
    const charges = (await app.get('/charges')).filter(({ reference }) => reference === key);
    expect(charges.map(({ amountCents }) => amountCents)).toEqual(amountsCents);
    for (const { id } of charges) await shows('ledger', id);
    expect(await page.locator('#ledger li').count()).toBe(charges.length);
  }

  it('charges once for a real double click on Pay, with one key on every request', async () => {
    await open();
    await button('Add Gyoza').click();
    await button('Pay $20.50').dblclick();
    await answersAre('201 Paid', '201 Paid, Replay');
    await expectCharges(2050);
    await shows('sum', 'charged once, $20.50');
    await shows('message', 'Paid $20.50');
    const keys = await page.locator('#timeline code').allInnerTexts();
    expect(new Set(keys)).toEqual(new Set([await textOf('key')]));
  });

  it('charges twice for a double tap with protection off, and once with it on again', async () => {
    await open({ protection: false });
    await button('Double-tap Pay').click();
    await timelineIs('201 Paid', '201 Paid');
    await expectCharges(1400, 1400);
    await shows('sum', 'charged 2 times, $28.00');
    await shows('ledger', 'Duplicate');

    await page.getByRole('switch').check();
    await button('Double-tap Pay').click();
    await answersAre('201 Paid', '201 Paid, Replay');
    await expectCharges(1400);
  });

  it('gets a lost reply replayed', async () => {
    await open();
    await button('Lose the reply').click();
    await timelineIs('No reply', '201 Paid, Replay');
    await expectCharges(1400);
  });

  it('charges again for a lost reply with protection off', async () => {
    await open({ protection: false });
    await button('Lose the reply').click();
    await timelineIs('No reply', '201 Paid');
    await expectCharges(1400, 1400);
  });

  it('refuses another amount under the same key, and takes it as a new order', async () => {
    await open();
    await button('Change the amount').click();
    await timelineIs('201 Paid', '422 Different payload');
    await shows('message', 'Start a new order');
    await expectCharges(1400);

    await button('New order').click();
    await button('Pay $28.00').click();
    await timelineIs('201 Paid');
    await expectCharges(2800);
  });

  it('keeps the key and offers no new order when a cookie changes between two taps', async () => {
    await open();
    const key = await textOf('key');
    const tapAs = async (value: string) => {
      await page.context().addCookies([{ name: 'guest', value, url: app.url }]);
      await button('Pay $14.00').click();
    };
    await tapAs('first');
    await shows('message', 'Paid $14.00');
    await tapAs('second');
    await timelineIs('201 Paid', '422 Different caller');
    await shows('message', 'Please do not order again');

    await tapAs('first');
    await timelineIs('201 Paid', '422 Different caller', '201 Paid, Replay');
    expect(await textOf('key')).toBe(key);
    await expectCharges(1400);
  });

  it('replays a declined card', async () => {
    await open();
    await button('Decline the card').click();
    await timelineIs('402 Card declined', '402 Card declined, Replay');
    await shows('message', 'Your card was declined');
    await expectCharges();
  });

  it('finishes an order that failed after charging, with no operator', async () => {
    await open();
    await button('Fail after charging').click();
    await timelineIs('502 Processor failed', '201 Paid');
    await shows('message', 'Paid $14.00');
    await expectCharges(1400);
    expect(await page.locator('#operator').isVisible()).toBe(false);
  });

  it.each(['Fail after charging', 'Silence the courier'])(
    "charges again on a retry after '%s' with protection off",
    async (scenario) => {
      await open({ protection: false });
      await button(scenario).click();
      await shows('ledger', 'Duplicate');
    },
  );

  it('holds an order whose courier is silent until the operator settles that step', async () => {
    await open();
    await button('Silence the courier').click();
    await timelineIs('504 Courier silent', '409 Outcome unknown');
    await shows('message', 'Please do not order again');
    await shows('unknown', await textOf('key'));

    await button('Add Gyoza').click();
    await button('Mark as done').click();
    await shows('message', 'Paid $14.00');
    expect(await outcomes()).toContain('201 Paid');
    expect(await page.locator('#operator').isVisible()).toBe(false);
    await expectCharges(1400);
  });

  it('links to the console, in which a step in doubt can be settled too', async () => {
    await open();
    await button('Silence the courier').click();
    await timelineIs('504 Courier silent', '409 Outcome unknown');
    const opened = page.waitForEvent('popup');
    await page.getByRole('link', { name: 'console' }).click();
    const tab = await opened;
    await tab.getByRole('link', { name: await textOf('key') }).click();
    await tab.getByRole('button', { name: 'Resolve step courier' }).click();
    await tab.getByLabel('Value').fill('{"id":"by-phone"}');
    await tab.getByRole('button', { name: 'Review' }).click();
    await tab.getByRole('checkbox').check();
    await tab.getByRole('dialog').getByRole('button', { name: 'Resolve' }).click();
    await tab.getByText("Resolved the step 'courier'").waitFor();

    await button('Pay $14.00').click();
    await shows('message', 'Paid $14.00');
    await expectCharges(1400);
    const headers = { host: 'other.example' };
    expect((await send(`${app.url}/console`, { method: 'GET', headers })).status).toBe(403);
  });

  it('works by keyboard alone', async () => {
    await open();
    async function tabTo(target, key: string) {
      for (let presses = 0; presses < 40; presses++) {
        if (await target.evaluate((node) => node.matches(':focus')))
          return page.keyboard.press(key);
        await page.keyboard.press('Tab');
      }
      throw new Error(`Tab never reached ${target}.`);
    }
    await tabTo(button('Add Iced matcha'), 'Space');
    await tabTo(page.getByLabel('Card', { exact: true }), 'End');
    await tabTo(button('Pay $18.00'), 'Enter');
    await shows('message', 'Paid $18.00');
    await expectCharges(1800);

    await tabTo(button('Silence the courier'), 'Enter');
    await timelineIs('504 Courier silent', '409 Outcome unknown');
    await tabTo(button('Mark as done'), 'Enter');
    await shows('message', 'Paid $14.00');

    await tabTo(page.getByRole('switch'), 'Space');
    await tabTo(button('Double-tap Pay'), 'Enter');
    await shows('sum', 'charged 2 times');
  });

  it("fits a small phone, passes an accessibility audit, and shows others' text as text", async () => {
    const markup = '<img/src=x/onerror=alert(1)><b>WWWWWWWWWWWWWWWWWWWWWWWW</b>';
    await app.order(markup, { items: { tea: 1 }, courier: 'silent', reference: markup });
    await open({ width: 320 });
    await button('Lose the reply').click();
    await timelineIs('No reply', '201 Paid, Replay');
    await shows('earlier', markup);
    await shows('unknown', markup);
    expect(await page.locator('.rows img, .rows b').count()).toBe(0);

    expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(320);
    await page.evaluate(axe.source);
    const { violations } = await page.evaluate<axe.AxeResults>('axe.run()');
    expect(violations.map(({ id, nodes }) => `${id}: ${nodes[0]!.html}`)).toEqual([]);

    await button('Mark as done').click();
    await page.locator('#operator').waitFor({ state: 'hidden' });
  });
});
