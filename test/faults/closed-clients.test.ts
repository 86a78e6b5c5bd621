import { once } from 'node:events';
import { expect, test } from '@jest/globals';
import { Test } from '@nestjs/testing';
import { IdempotencyModule, IdempotencyService } from 'nestjs-idempotency-keys';
import { DURABLE_DRIVERS, SERVERS } from './servers.js';
import { newSpace, openStore } from './stores.js';

for (const driver of ['node-redis', ...DURABLE_DRIVERS] as const) {
  const { name, shared, describeShared } = SERVERS[driver];

  describeShared(`an app on ${name}`, () => {
    test('does not wait at shutdown for a claim that its closed client never sent', async () => {
      const server = await shared();
      const { backend, client, close } = await openStore({
        driver,
        url: server.url,
        space: newSpace(),
      });
      const imports = [IdempotencyModule.forRoot({ backend, shutdownTimeoutMs: 2000 })];
      const app = await (await Test.createTestingModule({ imports }).compile()).init();
      const warnings: string[] = [];
      app.useLogger({ log() {}, error() {}, warn: (line) => warnings.push(line) });

      await Promise.all([driver === 'ioredis' && once(client, 'end'), close()]);
      const late = app.get(IdempotencyService).run({ scope: 'jobs', key: 'late' }, () => 'ran');
      await expect(late).rejects.toMatchObject({ code: 'IDEMPOTENCY_STORE_UNAVAILABLE' });
      await app.close();
      await server.stop();
      expect(warnings.filter((line) => line.includes('unsaved'))).toEqual([]);
    });

    test('may make a call in the hook that then closes its client', async () => {
      const server = await shared();
      const { backend, close } = await openStore({ driver, url: server.url, space: newSpace() });
      let result: unknown;
      const useFactory = (service: IdempotencyService) => ({
        async onApplicationShutdown() {
          await new Promise(setImmediate);
          result = await service.run({ scope: 'jobs', key: 'last' }, () => 'ran').finally(close);
        },
      });
      const app = await Test.createTestingModule({
        imports: [IdempotencyModule.forRoot({ backend })],
        providers: [{ provide: 'Flush', inject: [IdempotencyService], useFactory }],
      }).compile();
      await (await app.init()).close();
      await server.stop();
      expect(result).toBe('ran');
    });
  });
}
