import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { startSampleApp, type SampleApp } from './sample-app.js';

const RAMEN = { items: { ramen: 1 } };

describe("the sample app's API", () => {
  let app: SampleApp;
  beforeAll(async () => void (app = await startSampleApp()));
  afterAll(() => app?.stop());

  it.each([
    { items: { ramen: 2, tea: 1 } },
    { items: { ' Tea': '1', RAMEN: 2, gyoza: 0 }, card: ' Good ', reference: null },
  ])('prices %j from the menu', async (body) => {
    expect((await app.order(randomUUID(), body)).json).toMatchObject({
      amountCents: 3200,
      description: '1 × Iced matcha, 2 × Miso ramen',
    });
  });

  it.each([
    [{}, 'at least one dish'],
    [[RAMEN], 'at least one dish'],
    [{ items: { ramen: 0 } }, 'at least one dish'],
    [{ items: { pizza: 1 } }, "'pizza' is not on the menu"],
    [{ items: { ramen: -1 } }, 'quantity of ramen'],
    [{ items: { ramen: 1.5 } }, 'quantity of ramen'],
    [{ items: { ramen: 21 } }, 'quantity of ramen'],
    [{ items: { ramen: '', tea: 1 } }, 'quantity of ramen'],
    [{ ...RAMEN, card: 'gold' }, 'card must be one of'],
    [{ ...RAMEN, courier: 'owl' }, 'courier must be one of'],
    [{ ...RAMEN, crad: 'declined' }, "no 'crad'"],
    [{ ...RAMEN, reference: 'x'.repeat(61) }, 'reference must be text'],
  ])('refuses %j, and takes the corrected order under the same key', async (body, message) => {
    const key = randomUUID();
    const before = await app.get('/charges');
    const { status, json } = await app.order(key, body);
    expect([status, json.message]).toEqual([400, expect.stringContaining(message)]);
    expect((await app.order(key, RAMEN)).status).toBe(201);
    expect(await app.get('/charges')).toHaveLength(before.length + 1);
  });

  it('does not resolve a checkout that has its answer', async () => {
    await app.order('paid', RAMEN);
    const orders = await app.get('/orders');
    expect((await app.resolve('paid')).status).toBe(404);
    expect(await app.get('/orders')).toEqual(orders);
  });

  it('says what to change when it cannot start', async () => {
    const { port } = new URL(app.url);
    await expect(startSampleApp({ PORT: port })).rejects.toThrow('Set another PORT');
    await expect(startSampleApp({ PORT: 'http' })).rejects.toThrow('PORT must be a whole number');
    await expect(startSampleApp({ RECOVERY_INTERVAL_MS: '0' })).rejects.toThrow(
      'RECOVERY_INTERVAL_MS must be a whole number from 1',
    );
  });
});
