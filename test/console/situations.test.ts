import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { SERVERS } from '../faults/servers.js';
import { newSpace, openStore, type Store } from '../faults/stores.js';
import { makeSituations, type Situations } from '../operator/situations.js';
import { describeInChromium, useBrowser } from './browsing.js';
import { startConsole } from './console-app.js';

describeInChromium('in a browser alone', () => {
  const open = useBrowser();

  for (const [driver, platform] of [
    ['ioredis', 'express'],
    ['pg', 'fastify'],
  ] as const) {
    const { name, own, describeOwn } = SERVERS[driver];

    describeOwn(`on ${name} and ${platform}, an operator`, () => {
      let server;
      let store: Store;
      let situations: Situations;
      const closers: (() => unknown)[] = [];

      beforeAll(async () => {
        server = await own();
        store = { driver, url: server.url, space: newSpace() };
        situations = await makeSituations(store);
      }, 180_000);

      afterAll(async () => {
        for (const close of closers) await close();
        await situations?.stop();
        await server?.stop();
      });

      async function openConsole() {
        const { backend, close } = await openStore(store);
        closers.push(close);
        const app = await startConsole({ platform, options: { backend } });
        return { ...(await open(app.address)), logged: app.logged };
      }

      it('gives a crashed handler its reply, which a second operator cannot overrule', async () => {
        const { crashed } = situations;
        const [first, second] = [await openConsole(), await openConsole()];
        await first.shows('.tiles', /Unknown\s+202/);
        for (const [at, tab] of [first, second].entries()) {
          await tab.search(crashed.key);
          await tab.shows('h2', 'Results');
          await tab.link(crashed.key).click();
          await tab.shows('main', '{"order":7}');
          await tab.type('Label given to deriveKey()', 'charge');
          await tab.button('Derive').click();
          await tab.shows('main', crashed.effects()[0]!.derivedKey);
          await tab.button('Resolve').click();
          await tab.type('Body', `{"by":${at}}`);
          await tab.button('Review').click();
          await tab.shows('dialog', 'Retries get this 201 reply');
          await tab.box.check();
        }

        const notices = await Promise.all(
          [first, second].map(async (tab) => {
            await tab.confirm('Resolve');
            await tab.shows('main', 'Saved reply');
            return tab.page.locator('#notice').innerText();
          }),
        );
        expect(notices.toSorted()).toEqual([
          'Resolved the record.',
          expect.stringMatching(/^The change failed\.\s+Not changed\. The record has changed/),
        ]);
        const by = notices.indexOf('Resolved the record.');
        expect(await crashed.retry()).toMatchObject({ status: 201, replayed: true, json: { by } });
        expect(crashed.effects()).toHaveLength(1);
        const changes = [...first.logged, ...second.logged].filter((it) => it.includes('console'));
        expect(changes).toEqual([expect.stringContaining(crashed.id)]);
      });

      it('settles one step in doubt, and the retry does the rest', async () => {
        const { stepInDoubt } = situations;
        const tab = await openConsole();
        await tab.search(stepInDoubt.id);
        await tab.shows('h2', 'Results');
        await tab.link(stepInDoubt.key).click();
        await tab.shows('.timeline', /order\s+Done.*charge\s+In doubt/s);
        await tab.shows('main', 'The card provider hung up.');
        await tab.shows('main', stepInDoubt.effects()[1]!.derivedKey);
        await tab.button('Resolve step charge').click();
        await tab.type('Value', '{"id":"ch_found"}');
        await tab.button('Review').click();
        await tab.confirm('Resolve');
        await tab.shows('.timeline', /charge\s+Done/);

        const { status, json } = await stepInDoubt.retry();
        expect([status, json.charge]).toEqual([201, { id: 'ch_found' }]);
        expect(stepInDoubt.effects().map((it) => it.name)).toEqual(['order', 'charge', 'receipt']);
      });

      it('resolves 200 records at once', async () => {
        const { crowd } = situations;
        const tab = await openConsole();
        await tab.page.getByLabel('Handler').selectOption({ label: 'POST /payouts (200)' });
        await tab.button('Resolve all').click();
        await tab.type('Status', '202');
        await tab.type('Body', '{"paid":true}');
        await tab.button('Review').click();
        await tab.confirm('Resolve 200 records');
        await tab.shows('#notice', 'Resolved 200 records.');
        await tab.shows('main', 'No record matches');

        for (const payout of crowd) {
          expect(await payout.retry()).toMatchObject({ status: 202, json: { paid: true } });
          expect(payout.effects()).toHaveLength(1);
          expect(tab.logged).toContainEqual(expect.stringContaining(payout.id));
        }
      });

      it('replaces a wrong saved reply', async () => {
        const { wrongReply } = situations;
        const tab = await openConsole();
        await tab.page.getByText('Find a finished record').click();
        await tab.type('Key', wrongReply.key);
        await tab.type('Scope', wrongReply.scope);
        await tab.button('Find').click();
        await tab.link(wrongReply.key).click();
        await tab.shows('main', '{"refunded":4500}');
        await tab.button('Replace result').click();
        await tab.type('Body', '{"refunded":45}');
        await tab.button('Review').click();
        await tab.shows('dialog', 'will be replaced for good');
        await tab.confirm('Replace');
        await tab.shows('#notice', 'Replaced the saved result.');

        expect(await wrongReply.retry()).toMatchObject({ status: 201, json: { refunded: 45 } });
        expect(wrongReply.effects()).toHaveLength(1);
      });

      it('is offered no change of a record whose owner is alive', async () => {
        const running = await situations.startRunning('pay-2');
        const tab = await openConsole();
        await tab.search(running.id);
        await tab.link(running.key).click();
        await tab.shows('main', 'Its owner is alive');
        const buttons = tab.page.getByRole('button', { name: /Res(olve|ume)|Free|Erase/ });
        expect(await buttons.count()).toBe(0);
      });
    });
  }
});
