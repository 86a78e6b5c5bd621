import { expect, jest, test } from '@jest/globals';
import type { IdempotencyEvent } from 'nestjs-idempotency-keys';
import { startApp } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { afterLooks, CALL, crash, fail, leaveUnknown, type NewBackend } from './support.js';

export function noticeCases(newBackend: NewBackend) {
  async function startReplicas(count: number) {
    const backend = await newBackend();
    const events: IdempotencyEvent[] = [];
    const start = async () => {
      const { service } = await startApp({ options: { backend, recoveryIntervalMs: 5 } });
      service.on('unknown', (event) => events.push(event));
      return service;
    };
    const service = await start();
    for (let more = 1; more < count; more++) await start();
    return { backend, events, service };
  }

  test('a crash is reported once among replicas, and its late result still counts', async () => {
    const { backend, events, service } = await startReplicas(3);
    const { id, owner } = await crash(backend);
    const { revision } = (await service.inspect(CALL))!;
    await eventually(() => expect(events).not.toEqual([]));
    await afterLooks(backend, 9);
    expect(events).toMatchObject([
      { id, ...CALL, route: '', handler: 'payout', reason: expect.stringContaining('stopped') },
    ]);
    expect((await service.listUnknown()).records).toMatchObject([{ id, revision }]);
    expect(await backend.finish(id, owner, Buffer.from('v1'))).toBe(true);
  });

  test('a key that is freed and crashes again is reported again', async () => {
    const { backend, events, service } = await startReplicas(1);
    for (const count of [1, 2]) {
      await crash(backend);
      await eventually(() => expect(events).toHaveLength(count));
      await service.resolve((await service.inspect(CALL))!, { free: true });
    }
  });

  test('what a call has reported is not reported again', async () => {
    const { backend, events, service } = await startReplicas(1);
    await leaveUnknown(service);
    const { attempt } = (await service.begin({ ...CALL, key: 'without an error' })) as any;
    const finish = jest.spyOn(backend, 'finish');
    await service.abandon(attempt);
    // The record without an error gets a marker, and from then on only that holds a look back.
    await eventually(() => expect(finish).toHaveBeenCalledTimes(1));
    await afterLooks(backend, 3);
    expect(events.map(({ reason }) => reason)).toEqual(['The bank hung up.', undefined]);
  });

  test('the event is not lost with the answer to its marker', async () => {
    const { backend, events } = await startReplicas(1);
    const claim = backend.claim.bind(backend);
    jest
      .spyOn(backend, 'claim')
      .mockImplementationOnce(claim)
      .mockImplementationOnce((marker) => claim(marker).then(fail));
    await crash(backend);
    await eventually(() => expect(events).toHaveLength(1));
  });
}
