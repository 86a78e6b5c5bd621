import { afterAll, afterEach, beforeAll, expect } from '@jest/globals';
import axe from 'axe-core';
import type { Browser, BrowserContextOptions, Page } from 'playwright-core';
import { CHROMIUM, launchBrowser } from '../sample-app/browser.js';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';

export const describeInChromium = describeWith(CHROMIUM, 'apt-get install chromium');

export type Tab = ReturnType<typeof tabOn>;

function tabOn(page: Page) {
  const button = (name: string) => page.getByRole('button', { name, exact: true });
  const shows = (selector: string, text: string | RegExp) =>
    eventually(async () => expect(await page.locator(selector).innerText()).toMatch(text));
  const link = (name: string) => page.getByRole('link', { name, exact: true });
  const type = (label: string, text: string) => page.getByLabel(label, { exact: true }).fill(text);
  const dialog = page.getByRole('dialog');
  const box = dialog.getByRole('checkbox');
  return {
    page,
    button,
    link,
    shows,
    type,
    box,
    dialog,
    keys: () => page.locator('td.key a').allInnerTexts(),
    async search(text: string) {
      await type('Key or record id', text);
      await button('Search').click();
    },
    async confirm(name: string) {
      await box.check();
      await dialog.getByRole('button', { name, exact: true }).click();
    },
    async audit() {
      const overflow = 'document.documentElement.scrollWidth - innerWidth';
      expect(await page.evaluate(overflow)).toBe(0);
      await page.evaluate(axe.source);
      const { violations } = await page.evaluate<axe.AxeResults>('axe.run()');
      expect(violations.map(({ id, nodes }) => `${id}: ${nodes[0]!.html}`)).toEqual([]);
    },
  };
}

/** Gives `open`. A test fails if a tab throws, breaks its CSP, or asks anything of another origin. */
export function useBrowser() {
  let browser: Browser;
  const problems: string[] = [];

  beforeAll(async () => void (browser = await launchBrowser()), 120_000);
  afterAll(() => browser?.close());
  afterEach(async () => {
    await Promise.all(browser.contexts().map((context) => context.close()));
    expect(problems.splice(0)).toEqual([]);
  });

  return async function open(url: string, options: BrowserContextOptions = {}): Promise<Tab> {
    const page = await browser.newPage(options);
    page.setDefaultTimeout(20_000);
    page.on('pageerror', (error) => problems.push(error.message));
    page.on('console', (line) => /Security Policy/.test(line.text()) && problems.push(line.text()));
    page.on('request', (request) => {
      if (new URL(request.url()).origin !== new URL(url).origin) problems.push(request.url());
    });
    await page.goto(url);
    return tabOn(page);
  };
}
