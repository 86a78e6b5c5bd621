import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { BullModule, getQueueToken, Processor, WorkerHost } from '@nestjs/bullmq';
import { BadRequestException } from '@nestjs/common';
import type { Job, Queue } from 'bullmq';
import { IdempotentMethod } from 'nestjs-idempotency-keys';
import type { Attempt, IdempotencyModuleOptions } from 'nestjs-idempotency-keys';
import { startApp } from '../support/app.js';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { FlakyStore } from '../support/flaky-store.js';
import { pausedWork } from '../support/latch.js';
import { recipe } from '../support/recipe.js';
import { HAS_REDIS, INSTALL_REDIS, sharedRedis } from '../support/redis-server.js';

describeWith(HAS_REDIS, INSTALL_REDIS)('the BullMQ recipe', () => {
  let redis: Awaited<ReturnType<typeof sharedRedis>>;

  beforeAll(async () => {
    redis = await sharedRedis();
  });
  afterAll(() => redis.stop());

  async function mailer(
    work: (run: number, attempt: Attempt) => unknown,
    options?: IdempotencyModuleOptions,
    ReceiptProcessor?,
  ) {
    ReceiptProcessor ??= (await recipe('jobs.md', 'class ReceiptProcessor')).ReceiptProcessor;
    let runs = 0;
    const mail = { send: (_data, attempt) => work(++runs, attempt) };
    const { app, service } = await startApp({
      options,
      imports: [
        BullModule.forRoot({ connection: { url: redis.url }, prefix: randomUUID() }),
        BullModule.registerQueue({ name: 'receipts' }),
      ],
      providers: [ReceiptProcessor, { provide: 'MAIL', useValue: mail }],
    });
    const queue = app.get<Queue>(getQueueToken('receipts'));
    return {
      service,
      runs: () => runs,
      add: (attempts = 5) => queue.add('receipt', { order: 42 }, { jobId: 'r-42', attempts }),
      until: (state: string) =>
        eventually(async () => {
          expect(await queue.getJobState('r-42')).toBe(state);
          return (await queue.getJob('r-42')) as Job;
        }),
    };
  }

  it.each([
    ['the saved result', 'sent', 'sent'],
    ['nothing, if the result was not kept', () => 'unstorable', null],
  ])('completes a job that is added again with %s', async (_, result, returnvalue) => {
    const { add, until, runs } = await mailer(() => result);
    await add();
    await (await until('completed')).remove();
    await add();
    expect((await until('completed')).returnvalue).toBe(returnvalue);
    expect(runs()).toBe(1);
  });

  it('holds a job in an outage and knows it again, when process() itself is guarded', async () => {
    let runs = 0;
    @Processor('receipts')
    class Plain extends WorkerHost {
      @IdempotentMethod({ scope: 'plain', key: (job) => job.id, allowRetry: () => true })
      async process() {
        if (++runs === 1) throw new Error('The mail server refused the connection.');
        return runs;
      }
    }
    const backend = new FlakyStore();
    const { add, until } = await mailer(() => undefined, { backend }, Plain);
    backend.isAway = true;
    await add(2);
    await backend.returnAfterRetries();
    expect((await until('completed')).returnvalue).toBe(2);
  });

  it('stops retrying a job that failed unexpectedly, until an operator frees it', async () => {
    const { add, until, runs, service } = await mailer((run) =>
      run === 1 ? Promise.reject(new Error('The mail server hung up.')) : 'sent',
    );
    await add();
    const job = await until('failed');
    expect(job).toMatchObject({ failedReason: 'IDEMPOTENCY_OUTCOME_UNKNOWN', attemptsMade: 2 });
    expect(runs()).toBe(1);

    await service.resolve((await service.listUnknown()).records[0]!, { free: true });
    await job.retry();
    expect([(await until('completed')).returnvalue, runs()]).toEqual(['sent', 2]);
  });

  it('runs a job again after a failure that it calls safe', async () => {
    const { add, until } = await mailer((run, attempt) => {
      if (run === 3) return run;
      attempt.allowRetry();
      throw new Error('The mail server refused the connection.');
    });
    await add();
    expect((await until('completed')).returnvalue).toBe(3);
  });

  it("runs a failed job again with the same derived key under onUnknown: 'rerun'", async () => {
    const keys: string[] = [];
    const { add, until } = await mailer(
      (run, attempt) => {
        keys.push(attempt.deriveKey('send'));
        if (run < 3) throw new Error('The mail server hung up.');
      },
      { onUnknown: 'rerun' },
    );
    await add();
    await until('completed');
    expect(keys).toEqual([keys[0], keys[0], keys[0]]);
  });

  it('fails every attempt with a saved 4xx error', async () => {
    const { add, until, runs } = await mailer(() =>
      Promise.reject(new BadRequestException('No such address')),
    );
    await add();
    expect(await until('failed')).toMatchObject({
      failedReason: 'No such address',
      attemptsMade: 5,
    });
    expect(runs()).toBe(1);
  });

  it('delays a job while the store is away, and spends no attempt on it', async () => {
    const backend = new FlakyStore();
    const { add, until } = await mailer(() => 'sent', { backend });
    backend.isAway = true;
    await add(1);
    await until('delayed');
    backend.isAway = false;
    expect((await until('completed')).returnvalue).toBe('sent');
  });

  it('delays a job whose first attempt is still running, and spends no attempt on it', async () => {
    const { add, until, runs, service } = await mailer(() => 'sent again');
    const work = pausedWork();
    const call = { scope: 'receipts', key: 'r-42', payload: { order: 42 } };
    const stalled = service.run(call, () => work.run().then(() => 'sent'));
    await work.started;
    await add(1);
    await until('delayed');
    work.end();
    await stalled;
    expect([(await until('completed')).returnvalue, runs()]).toEqual(['sent', 0]);
  });
});
