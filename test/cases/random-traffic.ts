import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import {
  BadRequestException,
  HttpException,
  RequestTimeoutException,
  UseInterceptors,
  UsePipes,
} from '@nestjs/common';
import fc from 'fast-check';
import { throwError, timeout } from 'rxjs';
import type { Answer } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import type { OpenShop } from '../support/shop.js';

const ms = fc.nat(40);
const sometimes = <T>(arbitrary: fc.Arbitrary<T>) =>
  fc.oneof({ arbitrary, weight: 1 }, { arbitrary: fc.constant(undefined), weight: 4 });

/** One request, and what befalls it. */
const tap = fc.record({
  sentAfter: ms,
  amount: fc.constantFrom(45, 45, 45, 45, 99),
  hangUpAfter: sometimes(ms),
  outerTimeout: sometimes(ms),
  innerTimeout: sometimes(ms),
  pipeTakes: fc.nat(10),
  rejected: sometimes(fc.constant(true)),
  takes: ms,
  ending: fc.constantFrom('paid', 'paid', 'declined', 'crashed', 'unavailable'),
});

const planOf = (request) => JSON.parse(request.headers['x-plan']);

function timingOut(side: string) {
  return UseInterceptors({
    intercept(context, next) {
      const first = planOf(context.getArgs()[0])[side];
      const late = () => throwError(() => new RequestTimeoutException());
      return first === undefined
        ? next.handle()
        : next.handle().pipe(timeout({ first, with: late }));
    },
  });
}

export function randomTrafficCases(open: OpenShop) {
  test('any mix of duplicates, hang-ups, errors and timeouts starts the work at most once', async () => {
    const starts = new Map<string, number>();
    let running = 0;
    const shop = await open({
      route: { payload: (context) => context.getArgs()[0].body.amount },
      outer: [
        timingOut('outerTimeout'),
        UsePipes({
          async transform(body) {
            await sleep(body.pipeTakes);
            if (body.rejected) throw new BadRequestException();
            return body;
          },
        }),
      ],
      inner: [timingOut('innerTimeout')],
      async handler({ attempt, body, run }) {
        starts.set(attempt.key, (starts.get(attempt.key) ?? 0) + 1);
        running++;
        await sleep(body.takes);
        running--;
        if (body.ending === 'paid') return { charge: run, amount: body.amount };
        if (body.ending === 'crashed') throw new Error('crashed');
        throw new HttpException(
          { charge: run, amount: body.amount },
          body.ending === 'declined' ? 402 : 503,
        );
      },
    });
    const pay = (key, plan, signal?) =>
      shop.pay({ key, body: plan, signal, headers: { 'x-plan': JSON.stringify(plan) } });
    const isResult = (answer?: Answer) => answer?.status === 200 || answer?.status === 402;
    const lastAnswers = new Set<unknown>();

    async function checkKey(key: string, plans: any[]) {
      const answers = await Promise.all(
        plans.map(async (plan) => {
          await sleep(plan.sentAfter);
          const signal =
            plan.hangUpAfter === undefined ? undefined : AbortSignal.timeout(plan.hangUpAfter);
          const answer = await pay(key, plan, signal).catch(() => undefined);
          if (isResult(answer)) expect(answer!.json.amount).toBe(plan.amount);
          return answer;
        }),
      );
      const last = await eventually(async () => {
        const answer = await pay(key, { amount: 45, ending: 'paid' });
        expect(answer.code).not.toBe('IN_PROGRESS');
        return answer;
      });
      lastAnswers.add(last.code ?? last.status);
      const results = [...answers, last].filter(isResult).map((answer) => answer!.text);
      expect(new Set(results).size).toBeLessThanOrEqual(1);
    }

    const keys = fc.sample(fc.array(tap, { minLength: 2, maxLength: 6 }), {
      seed: 20_270_101,
      numRuns: 160,
    });
    const queue = keys.entries();
    await Promise.all(
      Array.from({ length: 8 }, async () => {
        for (const [index, plans] of queue) await checkKey(`k${index}`, plans);
      }),
    );
    await eventually(() => expect(running).toBe(0));

    expect([...starts].filter(([, count]) => count > 1)).toEqual([]);
    // The mix must reach every way in which a key can end.
    expect([...lastAnswers]).toEqual(
      expect.arrayContaining([
        200,
        402,
        'OUTCOME_UNKNOWN',
        'RESPONSE_NOT_KEPT',
        'PAYLOAD_MISMATCH',
      ]),
    );
  });
}
