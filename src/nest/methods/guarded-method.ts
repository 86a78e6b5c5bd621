import { nameFrom } from '../../core/format/identity.js';
import { show } from '../../core/option-checks.js';
import type { Method } from '../decorating.js';
import type { IdempotentCall } from '../options.js';
import { defaultPayloadOf } from './default-payload.js';
import type { IdempotentMethodOptions } from './method-options.js';

/** A method under `@IdempotentMethod()`. */
export interface GuardedMethod {
  readonly prototype: object;
  readonly name: string | symbol;
  readonly title: string;
  readonly body: Method;
  readonly options: IdempotentMethodOptions;
  readonly attemptPositions: readonly number[];
}

/** What `run()` gets for one call of the method. */
export function callOf(method: GuardedMethod, instance: object, args: unknown[]): IdempotentCall {
  const { key, payload, caller, onDuplicate: _, holdMs: __, ...call } = method.options;
  if (caller) {
    const given = caller.apply(instance, args);
    const name = nameFrom(given);
    if (!name) {
      throw new Error(
        `The caller option of ${method.title} gave ${show(given)}, so nobody knows whose key it is. Return text or a number, and refuse a call without a user earlier.`,
      );
    }
    call.scope += ` ${JSON.stringify(name)}`;
  }
  return {
    ...call,
    key: key.apply(instance, args),
    payload: payload
      ? payload.apply(instance, args)
      : defaultPayloadOf(args, method.attemptPositions),
  };
}
