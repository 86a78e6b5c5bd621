import { expect, test } from '@jest/globals';
import { MemoryBackend } from 'nestjs-idempotency-keys';
import { startShop } from '../support/shop.js';

const [OLD, NEW] = [0xfb, 2].map((byte) => Buffer.alloc(32, byte).toString('base64')) as [
  string,
  string,
];

test('keys rotate without downtime, and records from before encryption still open', async () => {
  const backend = new MemoryBackend();
  const stages = [undefined, [OLD], [OLD, NEW], [NEW, OLD]];
  for (const [stage, encryptionKeys] of stages.entries()) {
    const shop = await startShop({
      options: { backend, encryptionKeys },
      handler: () => `stage ${stage}`,
    });
    for (let key = 0; key <= stage; key++)
      expect((await shop.pay({ key: `k${key}` })).text).toBe(`stage ${key}`);
  }
  const notYetUpdated = await startShop({ options: { backend, encryptionKeys: [OLD, NEW] } });
  expect((await notYetUpdated.pay({ key: 'k3' })).text).toBe('stage 3');
});

test.each([[[NEW]], [undefined]])(
  'a record whose key is missing is refused, never run again',
  async (encryptionKeys) => {
    const backend = new MemoryBackend();
    await (await startShop({ options: { backend, encryptionKeys: [OLD] } })).pay();
    const shop = await startShop({ options: { backend, encryptionKeys, onUnknown: 'rerun' } });
    expect(await shop.pay()).toMatchObject({ status: 503, code: 'RECORD_UNREADABLE' });
    expect([shop.runs, shop.logged]).toEqual([
      0,
      [expect.stringContaining('not in encryptionKeys')],
    ]);
  },
);

test('a key may come with a line end, or as base64url', async () => {
  const backend = new MemoryBackend();
  await (await startShop({ options: { backend, encryptionKeys: [`${OLD}\r\n`] } })).pay();
  const encryptionKeys = [Buffer.from(OLD, 'base64').toString('base64url')];
  expect((await (await startShop({ options: { backend, encryptionKeys } })).pay()).replayed).toBe(
    true,
  );
});
