import { randomUUID } from 'node:crypto';
import type { ExecutionContext } from '@nestjs/common';
import { Observable, type Subscriber } from 'rxjs';
import { endOfTurn, pauseAfter } from '../../core/end-of-turn.js';
import type { Outcome } from '../../core/engine.js';
import { fingerprintAndSize } from '../../core/format/fingerprint.js';
import type { CallerKind, Subject } from '../../core/format/identity.js';
import { NOT_KEPT, type Result } from '../../core/format/result.js';
import { IdempotencyKeyMissingException, payloadError } from '../exceptions.js';
import { keyFrom, keyFromHeader } from '../key.js';
import { callerOf, sessionOf, type CallerSource } from './caller.js';
import type { RouteDefinition } from './transport.js';

/** A call as its transport describes it. */
export interface Arrival {
  readonly kind: CallerKind;
  readonly operation: string;
  readonly route: string;
  readonly caller: CallerSource;
  /** Where the call was sent, which must be equal in a retry whatever the `payload` option says. */
  readonly address: readonly unknown[];
  /** What must be equal in a retry, unless the `payload` option picks something else. */
  content(): unknown[] | Promise<unknown[]>;
}

/** The first steps of every transport: find a call's key and caller, and claim its record. */
export class Admission {
  private readonly header: string;

  constructor(
    private readonly definition: RouteDefinition,
    /** Words for the field that may hold the key, on a transport that has one. */
    private readonly keyField?: string,
  ) {
    this.header = definition.settings.header.trim().toLowerCase();
  }

  /** Calls `serve` for each subscriber, and hands a failure to it through `translate`. */
  observe(
    serve: (subscriber: Subscriber<unknown>) => Promise<void>,
    translate?: (error: unknown) => unknown,
  ): Observable<unknown> {
    return new Observable((subscriber) => {
      serve(subscriber).catch((cause: unknown) => {
        try {
          const error = payloadError(cause);
          subscriber.error(translate ? translate(error) : error);
        } catch (error) {
          // From the `finalize()` of an app's interceptor. Left unhandled, it would end the process.
          const { engine, title } = this.definition;
          engine.runtime.events.warnOf(`An interceptor of ${title} threw`, error);
        }
      });
    });
  }

  /** `undefined` if the call has no key and needs none. */
  keyOf(context: ExecutionContext, caller: CallerSource, field?: unknown): string | undefined {
    const { settings, title } = this.definition;
    const picked: unknown = settings.key?.(context);
    if (picked instanceof Promise) {
      picked.catch(() => undefined);
      throw new TypeError(`The key function of ${title} is async. It must return the key itself.`);
    }
    const key = settings.key
      ? keyFrom(picked)
      : (keyFrom(field) ?? keyFromHeader(caller.headers?.[this.header]));
    if (key !== undefined || !settings.required) return key;

    const places = `the ${settings.header.trim()} header${this.keyField ? ` or ${this.keyField}` : ''}`;
    throw new IdempotencyKeyMissingException(
      settings.key
        ? 'The call lacks the value that its handler uses as the idempotency key.'
        : `The idempotency key is missing. Send a unique value, such as a UUID, in ${places}, and the same one on every retry.`,
    );
  }

  async claim(
    context: ExecutionContext,
    arrival: Arrival,
    key: string | undefined,
  ): Promise<Outcome> {
    const { engine, settings } = this.definition;
    const { kind, operation, route, caller, address } = arrival;
    const { scope, credentials } = callerOf(this.definition, context, caller);
    let content = key === undefined ? [] : this.contentOf(context, arrival);
    if (!Array.isArray(content)) content = await content;

    // A call without a key still needs its transaction, and gets a key that nobody can repeat.
    const subject = { kind, operation, scope, key: key ?? randomUUID(), route };
    // Stored format: the fields of the array, and their order.
    const { digest, bytes } = fingerprintAndSize([...address, credentials, ...content], -1);
    const pause = pauseAfter(bytes);
    // Requests that take each step together, as behind a shared backend's batches, cost less CPU.
    if (engine.runtime.backend.inProcess) await endOfTurn();
    const outcome = await engine.begin(subject, digest, settings);
    if (outcome.kind === 'run' && key !== undefined && !settings.scope && sessionOf(caller)) {
      outcome.ownership.afterWork = (result) =>
        this.followSession(context, caller, subject, digest, result);
    }
    if (pause) await pause;
    return outcome;
  }

  private contentOf(context: ExecutionContext, arrival: Arrival): unknown[] | Promise<unknown[]> {
    const { payload } = this.definition.settings;
    if (!payload) return arrival.content();
    // A function that finds nothing must not make all calls equal.
    return Promise.resolve(payload(context)).then((picked) =>
      picked === undefined ? arrival.content() : [picked],
    );
  }

  /** Work that signs its caller in or out gives the retry another scope, which needs the record too. */
  private async followSession(
    context: ExecutionContext,
    caller: CallerSource,
    subject: Subject,
    digest: string,
    result: Result,
  ): Promise<void> {
    const { engine, settings, title } = this.definition;
    try {
      const { scope } = callerOf(this.definition, context, caller);
      if (scope === subject.scope) return;
      const policy = { ...settings, waitMs: 0, transaction: false, onUnknown: 'refuse' } as const;
      const twin = await engine.begin({ ...subject, scope }, digest, policy);
      // All guests share the empty scope, so a user's reply does not belong there.
      if (twin.kind === 'run') await twin.ownership.finish(scope === '' ? NOT_KEPT : result);
    } catch (error) {
      engine.runtime.events.warnOf(`${title} left its caller without a scope`, error);
    }
  }
}
