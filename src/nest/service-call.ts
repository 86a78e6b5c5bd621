import type { HttpException } from '@nestjs/common';
import type { AttemptController, Work } from '../core/attempt-controller.js';
import { FAILURE, type Answer } from '../core/ending.js';
import { resultOf, type Encoded, type KeptResult } from '../core/format/result.js';
import { decodeValue, type Hides } from '../core/format/stored-form.js';
import type { Refusal, WayIn } from '../core/way-in.js';
import type { IdempotencyException } from './exceptions.js';
import { errorFrom, lastOf, savedFormOf } from './framework.js';
import { errorForCaller, exceptionFor, kindOfError } from './refusals.js';

function answerOf(error: unknown): Answer {
  if (kindOfError(error) !== 'decline') return FAILURE;
  const decline = error as HttpException;
  return { kind: 'rejection', status: decline.getStatus(), result: savedFormOf(decline) };
}

const turnedAway = new WeakSet<object>();

/** Whether a call was refused before its work began. A refusal that the work passes on is not. */
export function wasTurnedAway(error: unknown): error is IdempotencyException {
  return turnedAway.has(error as object);
}

/** The way in of `IdempotencyService.run()`. It gives the work's value, or throws. */
export class ServiceCall implements WayIn {
  readonly kindOf = kindOfError;

  constructor(
    private readonly work: Work,
    private readonly hides: Hides | undefined,
  ) {}

  async run(controller: AttemptController): Promise<unknown> {
    let value: unknown;
    try {
      value = await controller.enter((attempt) => lastOf(this.work(attempt)));
    } catch (error) {
      turnedAway.delete(error as object);
      const objection = await controller.end(answerOf(error));
      throw objection ? exceptionFor(objection) : errorForCaller(controller.state, error);
    }
    const result = resultOf('value', value, this.hides);
    const objection = await controller.end({ kind: 'success', result });
    if (objection) throw exceptionFor(objection);
    return result.kind === 'value' ? result.copy() : value;
  }

  replay(saved: KeptResult): unknown {
    const { kind, text } = saved as Encoded;
    if (kind === 'error') throw errorFrom(text);
    return decodeValue(text);
  }

  refuse(refusal: Refusal): never {
    const exception = exceptionFor(refusal);
    turnedAway.add(exception);
    throw exception;
  }
}
