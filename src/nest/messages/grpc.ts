import type { IncomingHttpHeaders } from 'node:http';
import { isPlain } from '../../core/format/data-kind.js';
import type { CallerSource } from '../caller.js';
import type { IdempotencyErrorCode, IdempotencyException } from '../exceptions.js';
import { Delivery, type MessageServer } from './delivery.js';
import type { MessageContext } from './message-context.js';

type Entries = Record<string, (string | Buffer)[]>;

/** The class of `@grpc/grpc-js`, which is an optional package. */
export interface Metadata extends MessageContext {
  add(name: string, value: string | Buffer): void;
  toJSON(): Entries;
}

export interface GrpcCall {
  readonly user?: unknown;
  getAuthContext?(): { sslPeerCertificate?: unknown } | null;
}

const Status = {
  CANCELLED: 1,
  UNKNOWN: 2,
  INVALID_ARGUMENT: 3,
  DEADLINE_EXCEEDED: 4,
  ALREADY_EXISTS: 6,
  RESOURCE_EXHAUSTED: 8,
  FAILED_PRECONDITION: 9,
  ABORTED: 10,
  UNIMPLEMENTED: 12,
  INTERNAL: 13,
  UNAVAILABLE: 14,
  DATA_LOSS: 15,
};

/** After `ABORTED` and `UNAVAILABLE`, and after no other, the same call may get another answer. */
const STATUSES: Record<IdempotencyErrorCode, number> = {
  IDEMPOTENCY_KEY_MISSING: Status.INVALID_ARGUMENT,
  IDEMPOTENCY_KEY_INVALID: Status.INVALID_ARGUMENT,
  IDEMPOTENCY_PAYLOAD_UNSUPPORTED: Status.INVALID_ARGUMENT,
  IDEMPOTENCY_PAYLOAD_MISMATCH: Status.FAILED_PRECONDITION,
  IDEMPOTENCY_CALLER_MISMATCH: Status.FAILED_PRECONDITION,
  IDEMPOTENCY_RECORD_CHANGED: Status.FAILED_PRECONDITION,
  IDEMPOTENCY_RESPONSE_NOT_KEPT: Status.ALREADY_EXISTS,
  IDEMPOTENCY_IN_PROGRESS: Status.ABORTED,
  IDEMPOTENCY_OUTCOME_UNKNOWN: Status.ABORTED,
  IDEMPOTENCY_STORE_UNAVAILABLE: Status.UNAVAILABLE,
  IDEMPOTENCY_RECORD_UNREADABLE: Status.UNAVAILABLE,
};

/** gRPC's counterparts of a 5xx, which do not say that nothing happened. */
const FAILURES: ReadonlySet<unknown> = new Set([
  Status.CANCELLED,
  Status.UNKNOWN,
  Status.DEADLINE_EXCEEDED,
  Status.UNIMPLEMENTED,
  Status.INTERNAL,
  Status.UNAVAILABLE,
  Status.DATA_LOSS,
]);

/** In steps, "not now" is never final, as for a 429. */
export function isGrpcFailure(body: unknown, inSteps: boolean): boolean {
  const { code, status } = Object(body) as { code?: unknown; status?: unknown };
  return FAILURES.has(code ?? status) || (inSteps && code === Status.RESOURCE_EXHAUSTED);
}

/** By default, the loader makes a `Long` of a 64-bit number, and a fingerprint takes no such class. */
function withLongsAsText(value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return value;
  if ('__isLong__' in value) return (value as { toString(): string }).toString();
  if (Array.isArray(value)) return value.map(withLongsAsText);
  if (!isPlain(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([name, it]) => [name, withLongsAsText(it)]));
}

/** A gRPC call. Its context is its metadata. */
export class GrpcDelivery extends Delivery {
  declare protected readonly context: Metadata;

  constructor(
    server: MessageServer,
    metadata: Metadata,
    private readonly call: GrpcCall,
  ) {
    super(server, metadata);
  }

  override caller(): CallerSource {
    const { context, call } = this;
    const socket = { getPeerX509Certificate: () => call.getAuthContext?.()?.sslPeerCertificate };
    const holders = [context, call, { socket }];
    return { user: context.user ?? call.user, headers: this.headers(), holders };
  }

  override readable(payload: unknown): unknown {
    const fields = withLongsAsText(payload) as Record<string, unknown>;
    // The loader's `keepCase` decides the name, and its `defaults` make a missing key an empty one.
    const { idempotency_key: asDeclared, idempotencyKey = asDeclared, ...rest } = fields;
    return idempotencyKey === '' ? rest : { ...rest, idempotencyKey };
  }

  override bodyOf({ code, message, retryAfterSeconds }: IdempotencyException): object {
    const metadata = this.metadataFrom({
      'idempotency-code': [code],
      // A client with a retry policy waits for this long.
      'grpc-retry-pushback-ms': retryAfterSeconds ? [String(retryAfterSeconds * 1000)] : [],
    });
    return { code: STATUSES[code], message, metadata };
  }

  override revive(error: unknown): unknown {
    const { metadata } = Object(error) as { metadata?: Entries };
    return metadata ? { ...(error as object), metadata: this.metadataFrom(metadata) } : error;
  }

  protected override headers(): IncomingHttpHeaders {
    const headers = Object.create(null) as IncomingHttpHeaders;
    for (const [name, values] of Object.entries(this.context.toJSON())) {
      const texts = values.map((each) =>
        typeof each === 'string' ? each : each.toString('base64'),
      );
      headers[name] = texts.join(',');
    }
    return headers;
  }

  private metadataFrom(entries: Entries): Metadata {
    const metadata = new (this.context.constructor as new () => Metadata)();
    for (const [name, values] of Object.entries(entries)) {
      if (Array.isArray(values)) for (const value of values) metadata.add(name, value);
    }
    return metadata;
  }
}
