import { randomUUID } from 'node:crypto';
import { Call } from '../core/call.js';
import { bindToCaller } from '../core/format/caller-binding.js';
import { nameFrom } from '../core/format/identity.js';
import { show } from '../core/option-checks.js';
import { defaultCaller, headerName, type Caller } from './caller.js';
import { IdempotencyKeyMissingException } from './exceptions.js';
import { keyFrom, keyFromHeader } from './key.js';
import type { Arrival, Exchange } from './transport.js';

/** The payload is wrapped in an array, which must not count towards the limit on nesting. */
const WRAPPED = -1;

function isSame(one: Caller | undefined, other: Caller | undefined): boolean {
  return one?.scope === other?.scope && one?.digest === other?.digest;
}

/** Reads a call's key, caller and payload, and later tells whether the first two have changed. */
export class Identifier {
  private key: string | undefined;
  private caller: Caller | undefined;
  private callAs!: (caller: Caller) => Call;

  constructor(private readonly exchange: Exchange) {}

  /** `undefined` for a call that runs without a record. */
  async identify(): Promise<Call | undefined> {
    const { route, context, placement, onlyReads } = this.exchange;
    const { settings, runtime } = route;
    const arrival = this.exchange.arrival();
    // Most routes have no function to wait for, and each `await` shows in the benchmark.
    const given = onlyReads ? undefined : settings.key && (await settings.key(context));
    const key = (this.key = onlyReads ? undefined : this.keyOf(arrival, given));
    if (key === undefined && !settings.transaction && !settings.steps) {
      if (placement.interceptors > 0) this.caller = await this.callerIfAny();
      return undefined;
    }
    this.caller = this.callerOf(arrival, settings.scope && (await settings.scope(context)));

    const { kind, operation, route: where, address, version } = arrival;
    // A call without a key still needs its transaction or steps, and gets a key that nobody can repeat.
    const picked: unknown =
      key === undefined ? null : settings.payload && (await settings.payload(context));
    // A function that finds nothing must not make all calls equal.
    const read = picked === undefined ? arrival.content() : [picked];
    const content = Array.isArray(read) ? read : await read;
    const lost = picked === undefined ? arrival.lostInParsing?.() : undefined;
    // Stored format: where this array has the details, format 1 had the credentials.
    const digestWith = (details: unknown): string =>
      runtime.pacing.fingerprint([...address, details, ...content], WRAPPED);
    const digest = digestWith((version ?? lost) === undefined ? undefined : [version, lost]);

    this.callAs = ({ scope, digest: by, credentials }) => {
      const subject = { kind, operation, scope, key: key ?? randomUUID(), route: where };
      return new Call(subject, settings, bindToCaller(digest, by), () => digestWith(credentials));
    };
    return this.callAs(this.caller);
  }

  async whatChanged(): Promise<'idempotency key' | 'caller' | undefined> {
    const { route, context } = this.exchange;
    try {
      const given = await route.settings.key?.(context);
      if (this.keyOf(this.exchange.arrival(), given) !== this.key) return 'idempotency key';
    } catch {
      return 'idempotency key';
    }
    return isSame(await this.callerIfAny(), this.caller) ? undefined : 'caller';
  }

  /** The call as its retry will arrive, if the work has signed the caller in or out. */
  retryOf(): Call | undefined {
    const { settings, runtime, title } = this.exchange.route;
    if (!this.caller?.hasSession || this.key === undefined) return undefined;
    try {
      const caller = defaultCaller(this.exchange.arrival().caller, settings.header);
      // A caller whom nothing marks could be anyone, and gets no alias to a guest's record.
      const isAnyone = caller.digest === undefined && caller.scope === this.caller.scope;
      return isAnyone || isSame(caller, this.caller) ? undefined : this.callAs(caller);
    } catch (error) {
      runtime.events.warnOf(`${title} left its caller without a scope`, error);
      return undefined;
    }
  }

  /** `given` is what the `key` option gave. `undefined` if the call has no key and needs none. */
  private keyOf(
    { caller, keyInPayload, fallbackKey }: Arrival,
    given: unknown,
  ): string | undefined {
    const { settings, keyField } = this.exchange.route;
    const key = settings.key
      ? keyFrom(given)
      : (keyFrom(keyInPayload) ?? keyFromHeader(caller.headers[headerName(settings.header)]));
    if ((key ?? fallbackKey) !== undefined || !settings.required) return key ?? fallbackKey;

    const places = `the ${settings.header.trim()} header${keyField ? ` or ${keyField}` : ''}`;
    throw new IdempotencyKeyMissingException(
      settings.key
        ? 'The call lacks the value that its handler uses as the idempotency key.'
        : `The idempotency key is missing. Send a unique value, such as a UUID, in ${places}, and the same one on every retry.`,
    );
  }

  /** Whose key it is, by what the `scope` option `returned` or else by the request. */
  private callerOf(arrival: Arrival, returned: unknown): Caller {
    const { settings, title } = this.exchange.route;
    if (!settings.scope) return defaultCaller(arrival.caller, settings.header);
    const scope = nameFrom(returned);
    if (scope?.trim()) return { scope };
    throw new TypeError(
      `The scope function of ${title} returned ${show(returned)}. It must return the caller's id as text or a number, or a constant if all callers share their keys. It runs after guards and before interceptors.`,
    );
  }

  /** A call without a key needs no caller, so its `scope` function may well find none. */
  private async callerIfAny(): Promise<Caller | undefined> {
    const { route, context } = this.exchange;
    try {
      return this.callerOf(this.exchange.arrival(), await route.settings.scope?.(context));
    } catch {
      return undefined;
    }
  }
}
