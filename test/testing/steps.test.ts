import { describe, expect, test } from '@jest/globals';
import { HttpException } from '@nestjs/common';
import type { Attempt } from 'nestjs-idempotency-keys';
import {
  backendContract,
  crashEverywhere,
  fakeAttempt,
  TestBackend,
} from 'nestjs-idempotency-keys/testing';
import { hangUp, resumable } from '../steps/app.js';
import { startShop } from '../support/shop.js';

describe('fakeAttempt()', () => {
  const checkout = resumable(async ({ step, note }, at) => {
    await note(at);
    const order = await step('order', ({ tx }) => tx.insert(), { transaction: true });
    const charge = await step('charge', ({ key }) => key);
    return [order, charge, await step('mail', hangUp, { onUnknown: 'skip' })];
  });

  test('runs steps, also in a resumable method, and lists them', async () => {
    const attempt = fakeAttempt<any>({ tx: { insert: () => 7 } });
    expect(await checkout.place(attempt, 'noon')).toEqual([
      7,
      attempt.deriveKey('charge'),
      undefined,
    ]);
    expect([attempt.stepsRun, attempt.notes]).toEqual([['order', 'charge', 'mail'], ['noon']]);
  });

  test('gives saved steps without running them', async () => {
    const declined = new HttpException('No', 402);
    const attempt = fakeAttempt({ steps: { order: 7, charge: declined } });
    await expect(checkout.place(attempt)).rejects.toBe(declined);
    expect(attempt.stepsRun).toEqual([]);
  });
});

describe('crashEverywhere()', () => {
  const twoSteps = (effects: string[], options: object) => async (attempt: Attempt) => {
    for (const name of ['a', 'b']) await attempt.step(name, () => void effects.push(name), options);
  };

  test('dies before and after the claim, each step and the save', async () => {
    const runs: string[] = [];
    const points = await crashEverywhere(async (run) => {
      const effects: string[] = [];
      await run(twoSteps(effects, { onUnknown: 'rerun' }));
      runs.push(effects.join(''));
    });
    expect([points, runs]).toEqual([8, ['ab', 'ab', 'ab', 'ab', 'ab', 'aab', 'ab', 'abb', 'ab']]);
  });

  test('names the point at which a step without options needs an operator', async () => {
    await expect(crashEverywhere((run) => run(twoSteps([], {})))).rejects.toThrow(
      /^With a crash at point 4, after a write of steps: The step 'a' is in doubt/,
    );
  });

  test('goes on once the operator has looked a step up', async () => {
    await crashEverywhere(async (run) => {
      const effects: string[] = [];
      const find = (name: string) => () => effects.includes(name) || undefined;
      await run(twoSteps(effects, {}), { operator: { a: find('a'), b: find('b') } });
      expect(effects).toEqual(['a', 'b']);
    });
  });

  test('blames no crash for a 4xx that would hide an effect', async () => {
    const work = async ({ step }: Attempt) => {
      await step('order', () => 7, { onUnknown: 'rerun' });
      await step('courier', () => Promise.reject(new HttpException('Too far', 422)));
    };
    await expect(crashEverywhere((run) => run(work))).rejects.toThrow(
      /^Without a crash: The step 'courier' threw a 422 after other steps.*Too far/,
    );
  });

  test('resumes a resumable method without the code around it', async () => {
    const entries: number[] = [];
    await crashEverywhere(async (run) => {
      let calls = 0;
      const checkout = resumable(
        ({ step }) => (calls++, step('a', () => 1, { onUnknown: 'rerun' })),
      );
      const callsBefore: number[] = [];
      await run((attempt) => (callsBefore.push(calls), checkout.place(attempt)));
      entries.push(callsBefore.at(-1)!);
    });
    // Where the step had begun, the method ran a second time before the handler did.
    expect(entries).toEqual([0, 0, 0, 1, 2, 2, 0]);
  });

  test('refuses a test that runs no work', async () => {
    await expect(crashEverywhere(() => undefined)).rejects.toThrow('must await run(work)');
  });
});

describe('TestBackend', () => {
  test('keeps the contract of a backend', async () => {
    const backend = new TestBackend();
    await Promise.all(backendContract.map(({ run }) => run(backend)));
    expect(backendContract.length).toBeGreaterThan(100);
  });

  test('commits and rolls back a transactional route, and forgets on reset()', async () => {
    const [backend, rows] = [new TestBackend(), [] as number[]];
    const shop = await startShop({
      options: { backend },
      route: { transaction: true },
      handler: ({ attempt, run }) => (
        (attempt.tx as any).onCommit(() => rows.push(run)),
        run > 1 || hangUp()
      ),
    });
    for (const _ of [1, 2, 3]) await shop.pay();
    expect([rows, backend.commits, backend.rollbacks]).toEqual([[2], 1, 1]);
    backend.reset();
    await shop.pay();
    expect([rows, backend.commits, backend.rollbacks]).toEqual([[2, 3], 1, 0]);
  });
});
