import { createParamDecorator, HttpException, type ExecutionContext } from '@nestjs/common';
import { isObservable, lastValueFrom, toArray } from 'rxjs';
import type { Attempt } from '../core/attempt.js';
import { FAILURE, type Answer } from '../core/ending.js';
import { NOT_KEPT, type Encoded, type KeptResult } from '../core/format/result.js';
import { decodeValue } from '../core/format/stored-form.js';
import { IdempotencyException } from './exceptions.js';
import { exceptionFor, kindOfError } from './refusals.js';
import type { Invoke } from './guarded-handler.js';
import { AlreadyFiltered, UNPIPED } from './internals/enhancers.js';
import { collect } from './long-replies.js';
import { Exchange, type Arrival, type Emission, type Route } from './transport.js';

export interface Kept extends Encoded {
  /** What the first caller gets. */
  readonly emission: Emission;
}

/** A parameter that takes one of Nest's arguments, and that no pipe sees. -1 is the last. */
export function unpipedArgument(position: number): ParameterDecorator {
  const take = (_: unknown, context: ExecutionContext): unknown => context.getArgs().at(position);
  return createParamDecorator(take)(UNPIPED);
}

/** Whether an error's fields say that it is a failure or a nested refusal, and so no answer. */
export function reportsFailure(fields: unknown): boolean {
  const { status, statusCode, retryAfterSeconds } = Object(fields) as Record<string, unknown>;
  return Number(status) >= 500 || Number(statusCode) >= 500 || Boolean(retryAfterSeconds);
}

/** A call whose answer is a value, as on GraphQL and messages. It holds that until it is saved. */
export abstract class ValueExchange<R extends Route = Route> extends Exchange<R> {
  /** What Nest answers to an error that no filter took. */
  protected abstract unfiltered(error: unknown): Emission | Promise<Emission>;
  /** What an exception filter does to fail the call with this error. */
  protected abstract fail(error: unknown): unknown;
  /** Throws if a replay would differ from what the first caller gets. */
  protected abstract keep(emission: Emission): Kept | Promise<Kept>;
  protected abstract kindOfValues(values: readonly unknown[]): Answer['kind'];
  protected abstract restore(kind: Encoded['kind'], data: unknown): Emission;

  async runHandler(args: unknown[], invoke: Invoke, attempt: Attempt): Promise<unknown> {
    const value = await invoke(args, attempt);
    if (!isObservable(value)) return value;
    return collect(value, this.route.settings.maxResponseBytes, () => this.mayPassOn());
  }

  /** Whether the values of an Observable that is too long to keep may go out before its end. */
  protected mayPassOn(): boolean {
    return false;
  }

  /** Never rejects: the attempt must end whatever happens. */
  async finish(given: Emission): Promise<Emission> {
    const [answer, emission] = await this.answerFor(given);
    const objection = await this.end(answer);
    return objection ? { error: this.refuse(objection) } : emission;
  }

  replay(result: KeptResult): Emission {
    const { kind, text } = result as Encoded;
    return this.final(this.restore(kind, decodeValue(text)));
  }

  /** Resolves to the refusal that must go out in place of the answer, if any. */
  protected async end(answer: Answer): Promise<IdempotencyException | undefined> {
    const objection = await this.controller.end(answer);
    return objection && exceptionFor(objection);
  }

  /** Separates the `idempotencyKey` field, so that a retry may send its key in the header instead. */
  protected payloadOf(payload: unknown): Pick<Arrival, 'keyInPayload' | 'content'> {
    if (this.route.settings.key || !Object.hasOwn(Object(payload) as object, 'idempotencyKey')) {
      return { content: () => [payload] };
    }
    const { idempotencyKey, ...rest } = payload as Record<string, unknown>;
    return { keyInPayload: idempotencyKey, content: () => [rest] };
  }

  private async answerFor(given: Emission): Promise<[Answer, Emission]> {
    const thrown = 'error' in given ? given.error : undefined;
    if (thrown instanceof IdempotencyException) return [FAILURE, { error: this.refuse(thrown) }];
    const emission = 'error' in given ? await this.filtered(thrown) : given;
    // Interceptors often wrap every error in the transport's type, so ask what the handler threw.
    const saidNo = kindOfError(thrown) === 'decline' || this.controller.state.work === 'declined';
    const errorKind = saidNo ? 'rejection' : 'failure';
    const kind = 'error' in emission ? errorKind : this.kindOfValues(emission.values);
    if (kind === 'failure') return [FAILURE, this.final(emission)];
    const status = thrown instanceof HttpException ? thrown.getStatus() : undefined;
    try {
      const kept = await this.keep(emission);
      return [{ kind, status, result: kept }, this.final(kept.emission)];
    } catch {
      return [{ kind, status, result: NOT_KEPT }, this.final(emission)];
    }
  }

  /** Does what Nest would do next, so that what is saved is what the caller gets. */
  async filtered(error: unknown): Promise<Emission> {
    try {
      const returned = this.placement.filterFor(error)?.(this.context);
      if (returned === undefined) return await this.unfiltered(error);
      const value: unknown = await Promise.resolve(returned);
      return { values: isObservable(value) ? await lastValueFrom(value.pipe(toArray())) : [value] };
    } catch (thrown) {
      return { error: thrown };
    }
  }

  private final(emission: Emission): Emission {
    if (!('error' in emission)) return emission;
    return { error: new AlreadyFiltered(() => this.fail(emission.error)) };
  }
}
