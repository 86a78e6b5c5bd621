// Stalls an order at each point of a transaction and through each given entry, then waits to be killed.
import { openShop, type Script } from './shop.js';

const [module, url, library, ...entries] = process.argv.slice(2) as any[];
const { database } = await import(module);

const POINTS: Record<string, (stall: () => Promise<never>) => Script> = {
  'before the insert': (stall) => ({ work: stall }),
  'after the insert': (stall) => ({ work: ({ insert }) => insert().then(stall) }),
  'after the save': (stall) => ({ beforeCommit: stall }),
  'after the commit': (stall) => ({ afterCommit: stall }),
};

process.on('disconnect', () => process.exit());
const stalled: { entry: string; point: string; key: string }[] = [];
for (const entry of entries) {
  const shop = await openShop({
    database,
    url,
    library,
    entry,
    options: { leaseMs: 300, storeTimeoutMs: 60_000 },
  });
  for (const [point, scriptFor] of Object.entries(POINTS)) {
    const key = crypto.randomUUID();
    await new Promise<void>((reached) => {
      const stall = () => new Promise<never>(() => reached());
      void shop.order(key, scriptFor(stall));
    });
    stalled.push({ entry, point, key });
  }
}
process.send!(stalled);
