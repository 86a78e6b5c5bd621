import { UseInterceptors } from '@nestjs/common';
import {
  CurrentAttempt,
  Idempotent,
  type Attempt,
  type IdempotentOptions,
} from 'nestjs-idempotency-keys';
import type { Setup, Wire } from './wires.js';

export const ORDER = { amount: 45, idempotencyKey: 'k' };

export const around = (operator) => ({ intercept: (_, next) => next.handle().pipe(operator) });
export const globally = (provide: string, useValue: unknown) => ({
  providers: [{ provide, useValue }],
});

export const recordOn = ({ kind, operation = 'pay' }: Wire) => ({
  kind,
  operation,
  scope: '',
  key: 'k',
});

/** Starts an app whose guarded `pay` handler does the given work. */
export function shopOn(wire: Wire) {
  return async function shop(
    work: (attempt: Attempt, run: number) => unknown = (_, id) => ({ id }),
    {
      route,
      inner = [],
      ...setup
    }: Setup & { route?: IdempotentOptions; inner?: (object | Function)[] } = {},
  ) {
    const inputs: unknown[] = [];

    @wire.Handlers()
    class Payments {
      @wire.Pay()
      @UseInterceptors(...(inner as any[]))
      @Idempotent(route)
      pay(@wire.Input() input: object, @CurrentAttempt() attempt: Attempt) {
        return work(attempt, inputs.push(input));
      }
    }
    return { ...(await wire.start(Payments, setup)), inputs, runs: () => inputs.length };
  };
}
