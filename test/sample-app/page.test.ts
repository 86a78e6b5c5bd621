import { afterAll, afterEach, beforeAll, expect, it } from '@jest/globals';
import axe from 'axe-core';
import type { Browser, BrowserContext, Page } from 'playwright-core';
import { call } from '../console/console-app.js';
import { send } from '../support/client.js';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { latch } from '../support/latch.js';
import { INSTALL_REDIS, REDIS_SERVER, startRedis } from '../support/redis-server.js';
import { CHROMIUM, launchBrowser } from './browser.js';
import { startSampleApp, type SampleApp } from './sample-app.js';

describeWith(CHROMIUM, 'apt-get install chromium')("the sample app's page", () => {
  let app: SampleApp;
  let browser: Browser;
  let context: BrowserContext;
  let page: Page;
  let chargesBefore: number;
  let problems: string[];

  beforeAll(async () => {
    app = await startSampleApp({ CARD_DELAY_MS: '800', RECOVERY_INTERVAL_MS: '1000' });
    browser = await launchBrowser();
  }, 120_000);

  afterEach(async () => {
    await context.close();
    for (const { key } of await app.get('/operator/checkouts')) await app.resolve(key);
    expect(problems).toEqual([]);
  });

  afterAll(() => Promise.all([browser?.close(), app?.stop()]));

  async function open({ width = 1200, protection = true, url = app.url } = {}) {
    context = await browser.newContext({ viewport: { width, height: 667 } });
    problems = [];
    chargesBefore = (await app.get('/charges')).length;
    context.on('weberror', (failure) => problems.push(failure.error().message));
    // Whatever the page needs must come from the app, or it would not work offline.
    context.on(
      'request',
      (request) => request.url().startsWith(url) || problems.push(request.url()),
    );
    await openTab(url);
    await page.getByRole('switch').setChecked(protection);
  }

  async function openTab(url = app.url) {
    page = await context.newPage();
    await page.goto(url);
    await shows('lesson', 'mishap');
  }

  /** Keeps the server's answers from the page, as a slow network does, until `release()`. */
  async function holdReplies() {
    const [arrived, released] = [latch(), latch()];
    await context.route('**/orders', async (route) => {
      if (route.request().method() === 'GET') return route.continue();
      const response = await route.fetch().catch(() => undefined);
      arrived.open();
      await released.opened;
      await route.fulfill({ response }).catch(() => undefined);
    });
    return { arrived: arrived.opened, release: released.open };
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
  const stepsAre = (...expected: string[]) =>
    eventually(async () =>
      expect(await page.locator('#steps li').allInnerTexts()).toEqual(expected),
    );
  const focused = () => page.evaluate('document.activeElement.id');

  /** Every charge that the server has made in this test. The page must show those of its order. */
  async function expectCharges(...amountsCents: number[]) {
    const charges = (await app.get('/charges')).slice(chargesBefore);
    expect(charges.map(({ amountCents }) => amountCents)).toEqual(amountsCents);
    const key = await textOf('key');
    const own = charges.filter(({ reference }) => reference.startsWith(key));
    for (const { id } of own) await shows('ledger', id);
    expect(await page.locator('#ledger li').count()).toBe(own.length);
  }

  async function silenceCourier() {
    await button('Silence the courier').click();
    await timelineIs('504 Courier silent', '409 Outcome unknown');
    await shows('unknown', await textOf('key'));
  }

  it('charges once for a real double click on Pay, with one key on every request', async () => {
    await open();
    await button('Add Gyoza').click();
    await button('Pay $20.50').dblclick();
    await shows('message', 'Paid $20.50');
    await expectCharges(2050);
    await shows('sum', 'charged once, $20.50');
    const keys = await page.locator('#timeline code').allInnerTexts();
    expect(keys.length).toBeGreaterThan(1);
    expect(new Set(keys)).toEqual(new Set([await textOf('key')]));
  });

  it.each([
    ['a reload', () => page.reload()],
    ['a second tab', () => openTab()],
    ['leaving and pressing Back', () => page.goto(`${app.url}/menu`).then(() => page.goBack())],
  ])('keeps the cart, the card and the payment through %s', async (_, interrupt) => {
    await open();
    await button('Add Gyoza').click();
    await page.locator('#card').selectOption('fails-after-charge');
    const replies = await holdReplies();
    await button('Pay $20.50').click();
    await replies.arrived;
    const key = await textOf('key');

    await interrupt();
    await shows('message', 'Paying…');
    expect([await textOf('key'), await page.inputValue('#card')]).toEqual([
      key,
      'fails-after-charge',
    ]);
    await button('Pay $20.50').click();
    replies.release();
    for (page of context.pages()) await shows('message', 'Paid $20.50');
    await page.reload();
    await button('Pay $20.50').click();
    await shows('message', 'For more, start a new order');
    await expectCharges(2050);
  });

  it('keeps the warning when the card changes or a new order is asked for, while in doubt', async () => {
    await open();
    await silenceCourier();
    const key = await textOf('key');
    await page.locator('#card').selectOption('declined');
    await button('Pay $14.00').click();
    await shows('message', 'Please do not order again. Your changes were not sent.');
    for (const control of [
      button('New order'),
      button('Lose the reply'),
      page.getByRole('switch'),
    ]) {
      await control.click();
      await shows('message', 'Please do not order again. A new order must wait');
    }
    await eventually(async () => expect(await page.getByRole('switch').isChecked()).toBe(true));
    expect(await textOf('key')).toBe(key);
    await expectCharges(1400);
  });

  it('does not drop a running payment for a new order', async () => {
    await open();
    const replies = await holdReplies();
    await button('Pay $14.00').click();
    await replies.arrived;
    await button('New order').click();
    await shows('message', 'Paying… A new order must wait');
    replies.release();
    await shows('message', 'Paid $14.00');
    await expectCharges(1400);
  });

  it('goes on checking while offline, and shows the receipt once it is back', async () => {
    await open();
    await context.clock.install();
    await context.setOffline(true);
    await button('Pay $14.00').click();
    await shows('message', 'There is no reply yet');
    // Some minutes pass, far more than a client's usual patience.
    await eventually(async () => {
      await context.clock.fastForward(30_000);
      expect((await outcomes()).length).toBeGreaterThan(8);
    });
    await context.setOffline(false);
    await shows('message', 'Paid $14.00');
    await expectCharges(1400);
  });

  it('shows the receipt of a payment that was settled from another browser', async () => {
    await open();
    await context.clock.install();
    await silenceCourier();
    await app.resolve((await app.get('/operator/checkouts'))[0].key);
    await context.clock.fastForward(10_000);
    await shows('message', 'Paid $14.00');
    await expectCharges(1400);
  });

  it("pays the visitor's own cart, and once, for a double click on a scenario", async () => {
    await open();
    await button('Add Gyoza').dblclick();
    await button('Double-tap Pay').dblclick();
    await shows('message', 'Paid $27.00');
    await eventually(async () => expect((await outcomes()).at(-1)).toMatch(/Replay|Answer known/));
    expect(await page.locator('#timeline li', { hasText: 'Tap 3' }).count()).toBe(0);
    expect(await textOf('total')).toBe('$27.00');
    await expectCharges(2700);
  });

  it('says that it charged twice with protection off, and charges once with it on again', async () => {
    await open({ protection: false });
    await button('Double-tap Pay').click();
    await timelineIs('201 Paid', '201 Paid');
    await expectCharges(1400, 1400);
    await shows('sum', 'charged 2 times, $28.00');
    await shows('ledger', 'Duplicate');
    await shows('message', 'Charged twice, $28.00 in all: without protection');
    expect(await page.getAttribute('#message', 'class')).toContain('bad');

    await page.getByRole('switch').check();
    await button('Double-tap Pay').click();
    await shows('message', 'Paid $14.00');
    await expectCharges(1400, 1400, 1400);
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
    await shows('message', 'Paid $14.00');
    await expectCharges(1400);

    await button('New order').click();
    await button('Add Miso ramen').click();
    await button('Pay $28.00').click();
    await timelineIs('201 Paid');
    await expectCharges(1400, 2800);
  });

  it('keeps the key, and warns before a new order, when a cookie changes between two sends', async () => {
    await open();
    const becomes = (value: string) => context.addCookies([{ name: 'guest', value, url: app.url }]);
    await becomes('first');
    const replies = await holdReplies();
    await button('Pay $14.00').click();
    await replies.arrived;
    await becomes('second');
    await page.reload();
    replies.release();
    await timelineIs('422 Different caller', '422 Different caller');
    await shows('message', 'Please do not order again');
    const warnings: string[] = [];
    page.on('dialog', (dialog) => (warnings.push(dialog.message()), dialog.dismiss()));
    await eventually(async () => {
      await button('New order').click();
      expect(warnings[0]).toContain('may have been paid');
    });

    await becomes('first');
    await button('Pay $14.00').click();
    await shows('message', 'Paid $14.00');
    await expectCharges(1400);
  });

  it('replays a decline, and then takes the good card', async () => {
    await open();
    await button('Decline the card').click();
    await timelineIs('No reply', '402 Card declined, Replay');
    await shows('message', 'Your card was declined');
    await expectCharges();

    await page.locator('#card').selectOption('good');
    await button('Pay $14.00').click();
    await shows('message', 'Paid $14.00');
    await expectCharges(1400);
  });

  it('shows the steps finish with no retry after the server failed, and then the receipt', async () => {
    await open();
    await button('Fail the server').click();
    await shows('message', 'Paid $14.00');
    // A replay, so the retry found the work done.
    await timelineIs('500 Server failed', '201 Paid, Replay');
    await stepsAre('✓ charge', '✓ order', '✓ courier');
    await expectCharges(1400);
  });

  it('finishes an order that failed after charging, with no operator', async () => {
    await open();
    await button('Fail after charging').click();
    await shows('message', 'Paid $14.00');
    // Either the retry or the background finishes it.
    expect((await outcomes()).join()).toMatch(/^502 Processor failed,.*201 Paid/);
    await expectCharges(1400);
    expect(await page.locator('#operator').isVisible()).toBe(false);
  });

  it.each(['Fail after charging', 'Fail the server', 'Silence the courier'])(
    "charges again on a retry after '%s' with protection off",
    async (scenario) => {
      await open({ protection: false });
      await button(scenario).click();
      await shows('ledger', 'Duplicate');
      await shows('message', 'without protection');
      await button('New order').click();
      await shows('key', 'none yet');
      // A charge that is under way must not end in the next test.
      await app.order(scenario, { items: { tea: 1 }, card: 'declined' });
    },
  );

  it('holds an order whose courier is silent until the operator settles that step', async () => {
    await open();
    await silenceCourier();
    await shows('message', 'Please do not order again');
    await stepsAre('✓ charge', '✓ order', '? courier');

    await button('Add Gyoza').click();
    await button('Mark as done').click();
    await shows('message', 'Paid $14.00');
    await page.locator('#operator').waitFor({ state: 'hidden' });
    await expectCharges(1400);
  });

  it.each([
    [{ status: 204 }, 'Your order was processed.'],
    [{ status: 201, body: { id: 7 } }, 'Your order was processed.'],
    [{ step: 'courier', status: 402 }, 'We charged $14.00, but cannot deliver.'],
  ])("ends with a true message after an operator's %j", async (change, message) => {
    await open();
    await silenceCourier();
    const [{ key }] = await app.get('/operator/checkouts');
    const targets = (await call(`${app.url}/console`, 'search', { text: key })).json.answer;
    await call(`${app.url}/console`, 'apply', { targets, change });
    await button('Pay $14.00').click();
    await shows('message', message);
    await expectCharges(1400);
  });

  it('links to the console, in which a step in doubt can be settled too', async () => {
    await open();
    await silenceCourier();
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

  it.each([
    ['Enter twice', async (first) => (await first.press('Enter'), page.keyboard.press('Enter'))],
    ['a double click', (first) => first.dblclick({ delay: 200 })],
  ])('settles one checkout and starts nothing for %s', async (how, resolve) => {
    await Promise.all(
      [1, 2].map((n) => app.order(`${how} ${n}`, { items: { tea: 1 }, courier: 'silent' })),
    );
    await open();
    await resolve(button('Mark as done').first());
    await eventually(async () => expect(await button('Mark as done').count()).toBe(1));
    await page.keyboard.press('Enter');
    expect(await focused()).not.toBe('pay');
    expect(await app.get('/operator/checkouts')).toHaveLength(1);
    await timelineIs();
  });

  it('says so when a resolve fails, and when the menu does', async () => {
    await open();
    await silenceCourier();
    await page.route('**/resolve', (route) => route.fulfill({ status: 500 }));
    await button('Mark as done').click();
    await shows('operator-note', 'could not be settled');

    await page.route('**/menu', (route) => route.fulfill({ status: 500 }));
    await page.reload();
    await shows('message', 'The menu cannot be loaded');
    await eventually(() => expect(problems).toEqual(['GET /menu answered 500.']));
    problems = [];
  });

  it('says so, and sends nothing, when the browser has no storage', async () => {
    await open();
    await page.evaluate('delete window.indexedDB');
    await button('Pay $14.00').click();
    await shows('message', 'Nothing was sent');
    await timelineIs();
  });

  describeWith(REDIS_SERVER, INSTALL_REDIS)('on Redis', () => {
    it('says so while the store is down, and pays when it is back', async () => {
      const redis = await startRedis();
      const own = await startSampleApp({ REDIS_URL: redis.url });
      try {
        await open({ url: own.url });
        await redis.kill();
        await button('Pay $14.00').click();
        await shows('message', 'We cannot confirm orders right now');
        await shows('operator-note', 'The records cannot be read');
        await redis.start();
        await shows('message', 'Paid $14.00');
        expect(await own.get('/charges')).toHaveLength(1);
      } finally {
        await Promise.all([own.stop('SIGKILL'), redis.stop()]);
      }
    }, 120_000);
  });

  it('shows a scenario with its result on a phone, and has controls of 44 px', async () => {
    await open({ width: 375 });
    await button('Lose the reply').click();
    await shows('message', 'Paid $14.00');
    const boxOf = async (target) => (await target.boundingBox())!;
    const cause = await boxOf(button('Lose the reply'));
    const lesson = await boxOf(page.locator('#lesson'));
    const result = await boxOf(page.locator('#status'));
    expect(cause.y).toBeGreaterThanOrEqual(0);
    expect(lesson.y + lesson.height).toBeLessThanOrEqual(result.y);
    expect(result.y + result.height).toBeLessThanOrEqual(667.5);
    for (const control of await page.locator('button, select, .switch').all()) {
      const { width, height } = await boxOf(control);
      expect(Math.round(Math.min(width, height))).toBeGreaterThanOrEqual(44);
    }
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
    await shows('message', 'Paid $18.00');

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
