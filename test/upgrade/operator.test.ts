// What this release's operator leaves in a store that a replica of format 1 still uses.
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { SERVERS } from '../faults/servers.js';
import { newSpace, openStore } from '../faults/stores.js';
import { startApp } from '../support/app.js';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { runsIn } from './ledger.js';
import { buildReleases, HAS_HISTORY, loadReplica } from './replicas.js';

describeWith(HAS_HISTORY, 'git fetch --unshallow')('beside a replica of format 1', () => {
  let folder: string;
  const closers: (() => unknown)[] = [];
  beforeAll(() => {
    folder = mkdtempSync(join(tmpdir(), 'idempotency-upgrade-'));
    return buildReleases(folder);
  }, 120_000);
  afterAll(async () => {
    for (const close of closers.reverse()) await close();
    rmSync(folder, { recursive: true, force: true });
  });

  for (const driver of ['ioredis', 'pg'] as const) {
    const { name, own, describeOwn } = SERVERS[driver];
    describeOwn(`on ${name}`, () => {
      test('an imported key does not run there, and a reported record is as it was', async () => {
        const server = await own();
        closers.push(() => server.stop());
        const store = { driver, url: server.url, space: newSpace() };
        const ledger = join(folder, driver);
        writeFileSync(ledger, '');
        const old = await loadReplica('old', { folder, store, ledger, options: {} });
        const { backend, close } = await openStore(store);
        closers.push(close, () => old.kill());
        await old.start();
        await old.send({ key: 'fail:old' });
        const [before] = await old.operate('listUnknown', {});

        const { service } = await startApp({ options: { backend, recoveryIntervalMs: 200 } });
        const handlers: string[] = [];
        service.on('unknown', ({ handler }) => handlers.push(handler));
        await service.import({ kind: 'http', scope: '', key: 'succeed:moved' }, { status: 201 });
        expect(await old.send({ key: 'succeed:moved' })).toEqual({ refusal: 'RECORD_UNREADABLE' });
        expect(runsIn(ledger, 'succeed:moved')).toEqual([]);

        await eventually(() => expect(handlers).toEqual(['POST *']));
        expect((await service.listUnknown({ handler: 'POST /pay' })).records).toHaveLength(1);
        expect(await old.operate('listUnknown', {})).toMatchObject([{ revision: before.revision }]);
      }, 120_000);
    });
  }
});
