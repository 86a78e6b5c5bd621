import { describe, expect, jest, test } from '@jest/globals';
import { clock } from '../../../src/core/clock.js';
import { eventually } from '../../support/eventually.js';
import { latch, pausedWork } from '../../support/latch.js';
import { MODES, type Visit, type Workshop } from './workshop.js';

export const ROLLED_BACK = { status: 503, cause: { message: expect.stringContaining('maxRunMs') } };

/** Lets `maxRunMs` pass for a call, once `isHanging` resolves. */
export async function overrun(
  call: (options: object) => Promise<unknown>,
  isHanging: () => unknown,
) {
  const [now, after] = [clock.now, jest.spyOn(clock, 'after')];
  const maxRunMs = 777_000;
  const answer = call({ maxRunMs }).catch((error) => error);
  try {
    await isHanging();
    jest.spyOn(clock, 'now').mockImplementationOnce(() => now() + maxRunMs);
    const limits = after.mock.calls.filter(([delayMs]) => delayMs > 700_000);
    expect(limits).toHaveLength(1);
    limits[0]![1]();
  } finally {
    jest.restoreAllMocks();
  }
  return answer;
}

export function describeLimits(workshop: Workshop) {
  const { database } = workshop;
  const sleepers = () => workshop.server.query(database.sleepers);

  describe.each(MODES)('of %s', (mode) => {
    describe.each(database.libraries)('on %s', (library) => {
      test('is rolled back at maxRunMs, and takes nothing from work that wakes later', async () => {
        const { run } = await workshop.open({ library, mode });
        const [paused, late] = [pausedWork(), latch<Promise<unknown>>()];
        let signal;
        const work = async ({ insert, attempt }: Visit) => {
          ({ signal } = attempt);
          await insert();
          await paused.run();
          late.open(insert());
        };
        const answer = await overrun(
          (options) => run(work, options),
          () => paused.started,
        );
        expect([answer, signal.aborted]).toMatchObject([ROLLED_BACK, true]);
        await eventually(async () =>
          expect(await workshop.server.query(database.transactions)).toEqual([]),
        );

        // The pool has room for one transaction.
        await run();
        paused.end();
        await expect(late.opened).rejects.toThrow();
        expect(await workshop.rows()).toBe(1);
      });

      test('ends on the server too if a query never returns, time after time', async () => {
        const { run } = await workshop.open({ library, mode });
        const work = ({ insert, execute }: Visit) => insert().then(() => execute(database.sleep));
        for (const _ of [1, 2, 3]) {
          const answer = await overrun(
            (options) => run(work, options),
            () => eventually(async () => expect(await sleepers()).toHaveLength(1)),
          );
          expect(answer).toMatchObject(ROLLED_BACK);
          await eventually(async () => expect(await sleepers()).toEqual([]));
        }
        await run();
        expect(await workshop.rows()).toBe(1);
      });
    });
  });
}
