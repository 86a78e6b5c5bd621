import { describe, expect, test } from '@jest/globals';
import { MemoryBackend, type IdempotencyBackend } from 'nestjs-idempotency-keys';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { HAS_POSTGRES, INSTALL_POSTGRES } from '../support/postgres-server.js';
import { INSTALL_REDIS, REDIS_SERVER } from '../support/redis-server.js';
import { useDatabase } from './postgres/database.js';
import { newClaim } from './redis/claims.js';
import { open } from './redis/open.js';

async function pagesOf(backend: IdempotencyBackend) {
  const pages = [await backend.listLapsed(100)];
  while (pages.at(-1)!.cursor) pages.push(await backend.listLapsed(100, pages.at(-1)!.cursor));
  return pages.map(({ records }) => records);
}

function listsWell(start: () => Promise<IdempotencyBackend>) {
  test('a page stays under 16 MB, and the walk still gives every label whole', async () => {
    const backend = await start();
    const sizes = [11_000_000, 10, 3_000_000, 3_000_001, 9000, 11_000_001, 20];
    for (const size of sizes) {
      // Redis pages by the id's first character.
      const claim = newClaim({ id: `A${newClaim().id.slice(1)}`, label: '' });
      await backend.claim(claim);
      await backend.append(claim.id, claim.owner, 'next', 0, 'x'.repeat(size));
    }
    const pages = (await pagesOf(backend)).map((page) => page.map(({ label }) => label.length));
    expect(pages.flat().sort((a, b) => a - b)).toEqual(sizes.toSorted((a, b) => a - b));
    for (const page of pages) expect(page.reduce((a, b) => a + b, 0)).toBeLessThan(16_000_000);
  });

  test.each([1, 0])('lapsedMs grows after a lease of %d ms', async (leaseMs) => {
    const backend = await start();
    const { id, owner } = newClaim();
    await backend.claim(newClaim({ id, owner }));
    await backend.renew(id, owner, leaseMs);
    await eventually(async () => {
      const listed = (await pagesOf(backend)).flat()[0];
      for (const record of [
        listed,
        await backend.read(id),
        await backend.claim(newClaim({ id })),
      ]) {
        expect((record as any).lapsedMs).toBeGreaterThan(50);
      }
    });
  });
}

describe('MemoryBackend', () => listsWell(async () => new MemoryBackend()));

describeWith(REDIS_SERVER, INSTALL_REDIS)('RedisBackend', () => {
  listsWell(async () => (await open()).backend);
});

describeWith(HAS_POSTGRES, INSTALL_POSTGRES)('PostgresBackend', () => {
  const database = useDatabase();
  listsWell(() => database.start());
});
