import { validateHeaderName, validateHeaderValue } from 'node:http';
import { messageOf } from '../core/events.js';
import type { CallerKind, Identity } from '../core/format/identity.js';
import { Operator, type Obstacle, type Report } from '../core/operator.js';
import {
  ANYTHING,
  checkOptions,
  oneOf,
  show,
  wholeNumber,
  type OptionCheck,
} from '../core/option-checks.js';
import type { KeptResult, ReplyHeaders, Result } from '../core/format/result.js';
import type { Runtime } from '../core/runtime.js';
import { decodeValue, encodeValue } from '../core/format/stored-form.js';
import { IdempotencyRecordChangedException } from './exceptions.js';
import { nameFrom } from './key.js';
import { isStoredHeader } from './transports/http/reply-headers.js';

/** Names a record. A report from `inspect` or `listUnknown` is one, also after a trip through JSON. */
export interface RecordRef {
  /** How the call came in. Default: `'service'`. */
  kind?: CallerKind;
  /** A GraphQL field's response name or a message's pattern. */
  operation?: string;
  /** For a request: the user's id, `tenantId/id`, or empty for callers without an id. */
  scope: string | number;
  key: string | number;
}

export interface RecordReport extends Omit<Report, 'result'> {
  /** The saved result of a finished record. */
  readonly result?:
    | { status: number; headers: ReplyHeaders; body: Buffer }
    | { value: unknown }
    | { error: unknown };
}

export interface RecordPage {
  readonly records: RecordReport[];
  /** Pass it to get the next page. Absent on the last. */
  readonly cursor?: string | undefined;
}

export interface ListOptions {
  /** Default: 100. */
  limit?: number | undefined;
  cursor?: string | undefined;
}

export type Resolution =
  /** The work had no effect: let the next retry run it. */
  | { free: true }
  /** The reply to an HTTP request. A body that is not text or bytes is sent as JSON. */
  | { status: number; headers?: Record<string, string | string[]>; body?: unknown }
  /** The result of any other kind of call. */
  | { value: unknown };

const TEXT: OptionCheck = { expected: 'text', accepts: (value) => typeof value === 'string' };
const NAME: OptionCheck = { expected: 'text', accepts: (value) => nameFrom(value) !== undefined };
const KIND = oneOf('http', 'graphql', 'message', 'service');
const RESOLVE = 'IdempotencyService.resolve()';

const OBSTACLES: Record<Obstacle, string> = {
  changed: 'The record has changed or gone since it was read. Inspect it again.',
  'in-progress': 'The work is running. Wait until it finishes or its lease runs out.',
  finished: 'The record has a result, which callers may have seen.',
};

function identityOf(where: string, ref: RecordRef | undefined): Identity {
  const { kind = 'service', operation = '', scope = null, key = null } = ref ?? {};
  checkOptions(
    where,
    { kind, operation, scope, key },
    { kind: KIND, operation: TEXT, scope: NAME, key: NAME },
  );
  return { kind, operation, scope: String(scope), key: String(key) };
}

function readable(result: KeptResult): NonNullable<RecordReport['result']> {
  if (result.kind === 'reply') {
    return { status: result.status, headers: result.headers, body: result.body };
  }
  const content = decodeValue(result.text);
  return result.kind === 'value' ? { value: content } : { error: content };
}

function publish({ result, ...report }: Report): RecordReport {
  return result ? { ...report, result: readable(result) } : report;
}

function replyOf(resolution: Extract<Resolution, { status: number }>): Result {
  const { status, headers: given = {}, body = '' } = resolution;
  checkOptions(
    `${RESOLVE} of an HTTP record`,
    { ...resolution, status: status ?? null },
    {
      status: wholeNumber('HTTP status', 200, 599),
      headers: { expected: 'an object', accepts: (value) => value?.constructor?.name === 'Object' },
      body: ANYTHING,
    },
  );
  const [type, content] =
    body instanceof Uint8Array
      ? ['application/octet-stream', Buffer.from(body)]
      : typeof body === 'string'
        ? ['text/plain; charset=utf-8', body]
        : ['application/json; charset=utf-8', JSON.stringify(body)];
  const headers: ReplyHeaders = content.length > 0 ? { 'content-type': type } : {};
  for (const [name, value] of Object.entries(given)) {
    // Checked now, because a bad header would fail every replay.
    validateHeaderName(name);
    validateHeaderValue(name, value as string);
    if (isStoredHeader(name.toLowerCase())) headers[name.toLowerCase()] = value;
  }
  return { kind: 'reply', status, headers, body: content };
}

function resolvedResult(kind: CallerKind, resolution: Resolution): Result | undefined {
  const names = Object.keys(resolution ?? {}).join();
  if (names === 'free' && (resolution as { free: unknown }).free === true) return undefined;
  if (kind === 'http' && 'status' in Object(resolution))
    return replyOf(resolution as { status: number });
  if (kind !== 'http' && names === 'value') {
    try {
      return { kind: 'value', text: encodeValue((resolution as { value: unknown }).value) };
    } catch (cause) {
      throw new TypeError(`${RESOLVE}: the value ${messageOf(cause)}.`, { cause });
    }
  }
  const shape = kind === 'http' ? '{ status, headers, body }' : '{ value }';
  throw new TypeError(
    `${RESOLVE}: a record of kind '${kind}' takes ${shape} or { free: true }, but got ${show(resolution)}.`,
  );
}

/** Checks what an operator typed, and puts records into words. */
export class OperatorDesk {
  private readonly operator: Operator;

  constructor(runtime: Runtime) {
    this.operator = new Operator(runtime);
  }

  async inspect(ref: RecordRef): Promise<RecordReport | undefined> {
    const identity = identityOf('IdempotencyService.inspect()', ref);
    // A key copied from a header or a log may have its quotes, or spaces around it.
    const key = identity.key.trim().replace(/^"(.*)"$/, '$1');
    let report = await this.operator.inspect(identity);
    if (key !== identity.key) report ??= await this.operator.inspect({ ...identity, key });
    return report && publish(report);
  }

  async listUnknown(options: ListOptions): Promise<RecordPage> {
    checkOptions('IdempotencyService.listUnknown()', options, {
      limit: wholeNumber('records', 1, 10_000),
      cursor: TEXT,
    });
    const page = await this.operator.listUnknown(options.limit ?? 100, options.cursor || undefined);
    return { ...page, records: page.records.map(publish) };
  }

  async resolve(ref: RecordRef & { revision: string }, resolution: Resolution): Promise<void> {
    const identity = identityOf(RESOLVE, ref);
    if (typeof ref.revision !== 'string') {
      throw new TypeError(
        `${RESOLVE} takes a record from inspect() or listUnknown(), with its revision.`,
      );
    }
    const result = resolvedResult(identity.kind, resolution);
    const obstacle = await this.operator.resolve(identity, ref.revision, result);
    if (obstacle) throw new IdempotencyRecordChangedException(OBSTACLES[obstacle]);
  }
}
