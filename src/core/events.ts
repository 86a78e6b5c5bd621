import type { Call } from './call.js';
import { clock } from './clock.js';
import { handlerOf, routeOf, type Identity } from './format/identity.js';
import { A_FUNCTION, checkOptions, oneOf, show } from './option-checks.js';

/** Each type of event, with the warning that it logs. */
const LOG_LINES = {
  ran: undefined,
  replayed: undefined,
  inProgress: undefined,
  mismatch: undefined,
  unknown: 'Nobody knows whether the work took effect; "idempotency-keys show ID" tells more',
  expiring: 'An unknown record will soon expire, and a retry would then run its work again',
  notKept: undefined,
  released: undefined,
  interrupted: 'Work in steps was interrupted, and will be resumed',
  resumed: undefined,
  leaseLost: 'The work outlasted its lease',
  saveFailed: 'The result was not saved',
  storeUnavailable: 'The backend is unavailable',
  recordUnreadable: 'A record cannot be read',
  dropped: 'An event was dropped without running',
  dataLost: 'The store has lost records, so their work can run again',
};

/** Something is gone for good, which is more than a warning. */
const ERRORS: readonly IdempotencyEventType[] = ['dropped', 'dataLost'];

export interface Log {
  warn(message: string): void;
  error(message: string): void;
}

export type IdempotencyEventType = keyof typeof LOG_LINES;

export interface IdempotencyEvent<
  Type extends IdempotencyEventType = IdempotencyEventType,
> extends Identity {
  readonly type: Type;
  /** The id of the call's record. Empty for an event that is about no one record. */
  readonly id: string;
  /** Where the call came in, such as `POST /orders/7/pay`. */
  readonly route: string;
  /** The route's pattern, such as `POST /orders/:id/pay`, or the scope of a service call. */
  readonly handler: string;
  /** Time since the call reached the module. */
  readonly durationMs: number;
  /** The message of the error, where one is the cause. */
  readonly reason?: string;
}

export type Listener = (event: IdempotencyEvent) => unknown;

/** An outage fails every request alike, and one line in this time tells as much as thousands. */
const OUTAGE_LOG_EVERY_MS = 5000;

const LISTENER_CHECKS = { type: oneOf(...Object.keys(LOG_LINES), '*'), listener: A_FUNCTION };

export function messageOf(error: unknown): string {
  const { message, code } = Object(error) as { message?: unknown; code?: unknown };
  // A refused connection to a host with two addresses has a code and an empty message.
  const text = message || code || error;
  return typeof text === 'string' ? text : show(text);
}

/** An error's message, short enough to be stored with a record. */
export function briefly(error: unknown): string | undefined {
  return error === undefined ? undefined : messageOf(error).slice(0, 1000);
}

/** What an event is about: a call, a record or the store. */
type Source = Pick<Call, 'subject' | 'startedAt'> & { readonly id?: string };

function fieldsOf({ id = '', subject }: Source): Omit<IdempotencyEvent, 'type' | 'durationMs'> {
  const { kind, operation, scope, key } = subject;
  return { id, kind, operation, scope, key, route: routeOf(subject), handler: handlerOf(subject) };
}

export class Events {
  /** Hears of each `unknown`. As a listener, it would have an event built for every call. */
  onUnknown: ((id: string) => void) | undefined;
  private readonly listeners = new Set<{ type: string; listener: Listener }>();
  private outageLoggedAt = -Infinity;

  constructor(private readonly logger: Log) {}

  readonly warn = (message: string): void => this.logger.warn(message);

  on(type: IdempotencyEventType | '*', listener: Listener): () => void {
    const given = { type: type ?? null, listener: listener ?? null };
    checkOptions('IdempotencyService.on()', given, LISTENER_CHECKS);
    const entry = { type, listener };
    this.listeners.add(entry);
    return () => void this.listeners.delete(entry);
  }

  emit(type: IdempotencyEventType, source: Source, cause?: unknown): void {
    const reason = cause === undefined ? undefined : messageOf(cause);
    this.log(type, source, reason);
    if (type === 'unknown' && source.id) this.onUnknown?.(source.id);
    if (this.listeners.size === 0) return;

    const durationMs = clock.now() - source.startedAt;
    const event = Object.freeze({
      type,
      ...fieldsOf(source),
      durationMs,
      ...(reason && { reason }),
    });
    for (const entry of Array.from(this.listeners)) {
      if (entry.type === type || entry.type === '*') void this.notify(entry.listener, event);
    }
  }

  /** Logs an error as JSON, so that its text cannot forge a log line. */
  warnOf(what: string, error: unknown): void {
    this.warn(`${what}: ${JSON.stringify(messageOf(error))}`);
  }

  private async notify(listener: Listener, event: IdempotencyEvent): Promise<void> {
    try {
      await listener(event);
    } catch (error) {
      this.warnOf(`A listener for "${event.type}" threw`, error);
    }
  }

  private log(type: IdempotencyEventType, source: Source, reason: string | undefined): void {
    const line = LOG_LINES[type];
    if (line === undefined) return;
    if (type === 'storeUnavailable') {
      if (clock.now() - this.outageLoggedAt < OUTAGE_LOG_EVERY_MS) return;
      this.outageLoggedAt = clock.now();
    }
    // As JSON, so that a client's key cannot forge a log line.
    const text = `${line}: ${JSON.stringify({ ...fieldsOf(source), reason })}`;
    this.logger[ERRORS.includes(type) ? 'error' : 'warn'](text);
  }
}
