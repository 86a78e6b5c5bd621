// The checkout in steps, as each of the app processes runs it.
import { randomInt, randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Body, Controller, HttpException, Inject, Post } from '@nestjs/common';
import {
  CurrentAttempt,
  Idempotent,
  Resumable,
  type Attempt,
  type StepContext,
} from 'nestjs-idempotency-keys';
import { APP_ROWS, insertRow } from '../test/faults/app-rows.js';
import type { AppSetup, Effect, Order, ProviderAnswer, ProviderCall } from './protocol.js';
import type { StepName } from './protocol.js';

/** The chance of a throw at each of a checkout's thirteen points is one in this many. */
const THROW_ODDS = 200;

const waiting = new Map<number, (effect: Effect | undefined) => void>();
let callsMade = 0;

export function takeAnswer({ callNumber, effect }: ProviderAnswer): void {
  waiting.get(callNumber)!(effect);
  waiting.delete(callNumber);
}

function ask(call: ProviderCall): Promise<Effect | undefined> {
  const callNumber = callsMade++;
  process.send!({ callNumber, call });
  return new Promise((resolve) => waiting.set(callNumber, resolve));
}

/** A 502 does not say whether anything has happened, so inside a step it leaves a doubt. */
function maybeThrow({ flaky }: Order): void {
  if (flaky && randomInt(THROW_ODDS) === 0) {
    throw new HttpException({ code: 'PROVIDER_ERROR' }, 502);
  }
}

async function amidThrows<T>(order: Order, effect: () => Promise<T>): Promise<T> {
  maybeThrow(order);
  const result = await effect();
  maybeThrow(order);
  return result;
}

/** Resolves to the id of the effect. */
async function callProvider(
  key: string,
  step: StepName,
  stepKey: string,
  declined = false,
): Promise<string> {
  const effect = (await ask({ action: 'act', key, step, stepKey, declined }))!;
  if (effect.declined) throw new HttpException({ charge: effect.id }, 402);
  return effect.id;
}

@Controller()
export class Checkouts {
  constructor(@Inject('setup') private readonly setup: AppSetup) {}

  @Post('checkouts')
  @Idempotent({ steps: true })
  pay(@Body() order: Order, @CurrentAttempt() attempt: Attempt): Promise<object> {
    return this.place(attempt, order);
  }

  @Resumable('checkout')
  async place(attempt: Attempt, cart: Order): Promise<object> {
    const { key } = attempt;
    maybeThrow(cart);
    const order = await this.writeDown(attempt, 'order', cart);
    maybeThrow(cart);

    let charge: string;
    try {
      charge = await this.charge(attempt, cart);
    } catch (error) {
      if (!(error instanceof HttpException) || error.getStatus() !== 402) throw error;
      const undo = await this.writeDown(attempt, 'undo', cart);
      maybeThrow(cart);
      throw new HttpException({ key, order, ...(error.getResponse() as object), undo }, 402);
    }
    maybeThrow(cart);

    const callFor = (step: StepName) => (context: StepContext) =>
      amidThrows(cart, () => callProvider(key, step, context.key));
    const courier = await attempt.step('courier', callFor('courier'), {
      lookup: async (step) => (await ask({ action: 'look up', stepKey: step.key }))?.id,
    });
    maybeThrow(cart);
    const receipt = await attempt.step('receipt', callFor('receipt'), { onUnknown: 'skip' });
    maybeThrow(cart);
    return { key, order, charge, courier, receipt };
  }

  private charge(attempt: Attempt, cart: Order): Promise<string> {
    const work = ({ key }: StepContext): Promise<string> =>
      amidThrows(cart, () =>
        callProvider(attempt.key, 'charge', key, cart.declined).finally(() => sleep(cart.workMs)),
      );
    return attempt.step('charge', work, { onUnknown: 'rerun' });
  }

  /** A write to the shop's own database: a row in a transaction, or else a call that drops repeats. */
  private writeDown(attempt: Attempt, step: 'order' | 'undo', cart: Order): Promise<string> {
    const { key } = attempt;
    const { store } = this.setup;
    const transaction = store.driver in APP_ROWS;
    const write = async (context: StepContext): Promise<string> => {
      if (!transaction) return callProvider(key, step, context.key);
      const id = randomUUID();
      await insertRow(store, context.tx, key, { key, id, declined: false, step });
      return id;
    };
    const work = (context: StepContext): Promise<string> => {
      if (step === 'order') void ask({ action: 'begin', key });
      return amidThrows(cart, () => write(context));
    };
    return attempt.step(step, work, transaction ? { transaction } : { onUnknown: 'rerun' });
  }
}
