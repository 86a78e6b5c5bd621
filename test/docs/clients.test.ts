import { expect, test } from '@jest/globals';
import * as client from 'nestjs-idempotency-keys/client';
import { loseReply, RAMEN, startShop } from '../client/shop.js';
import { blocksOf, runBlock } from '../support/recipe.js';

test('the first example pays once through a lost reply and a reload, and then starts anew', async () => {
  const shop = await startShop();
  const said: string[] = [];
  // Node has neither IndexedDB nor an origin for a relative URL.
  const source = blocksOf('clients.md')[0]!
    .replace('user: ()', 'storage, user: ()')
    .replace("'/orders'", 'url');
  const borrowed = {
    storage: client.memoryStorage(),
    url: shop.url,
    session: { userId: 'ann', token: 'ann-1' },
    say: (message: string) => said.push(message),
  };
  const page = await runBlock(source, borrowed);
  shop.mishaps.push(loseReply);
  await page.onPay({ ...RAMEN, id: 'a' });

  const reloaded = await runBlock(source, borrowed);
  await reloaded.onPageLoad();
  await reloaded.onNewOrder();
  await reloaded.onPay({ ...RAMEN, card: 'declined' });
  await reloaded.onPay({ ...RAMEN, id: 'b' });
  expect(said).toEqual([
    'We are confirming your payment. Do not order again.',
    'Paid. Order a.',
    'Paid. Order a.',
    'Not paid. Check your order and your card.',
    'Paid. Order b.',
  ]);
  expect([shop.runs, shop.requests[0]!.authorization]).toEqual([3, 'Bearer ann-1']);
});
