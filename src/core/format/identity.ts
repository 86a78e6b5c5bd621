import { hash } from 'node:crypto';

export type CallerKind = 'http' | 'graphql' | 'message' | 'service';

/** Everything that a record's id depends on. */
export interface Identity {
  readonly kind: CallerKind;
  /** A GraphQL field's response name or a message's pattern. Empty for the other kinds. */
  readonly operation: string;
  readonly scope: string;
  readonly key: string;
}

export interface Subject extends Identity {
  /**
   * Tells people where the call came in, such as `POST /payments`. A path that differs from its
   * pattern comes with it: `['POST /orders/7', 'POST /orders/:id']`. Format 1 has only the path.
   */
  readonly route: string | readonly [route: string, pattern: string];
}

export function routeOf({ route }: Subject): string {
  return typeof route === 'string' ? route : route[0];
}

/** Names the code that serves a call, with nothing in it that a client chose. */
export function handlerOf({ kind, scope, route }: Subject, formatVersion?: number): string {
  if (typeof route !== 'string') return route[1];
  if (kind === 'http' && formatVersion === 1) return `${route.split(' ', 1)[0]} *`;
  return route === '' && kind === 'service' ? scope : route;
}

/** Of any copy of `bson`, whose version 4 spells the type ObjectID. */
function isObjectId(value: unknown): value is { toHexString(): string } {
  const { _bsontype: type, toHexString } = Object(value) as Record<string, unknown>;
  return typeof toHexString === 'function' && (type === 'ObjectId' || type === 'ObjectID');
}

/** Text as it is, and a number or an ObjectId as its digits. Anything else has no name. */
export function nameFrom(value: unknown): string | undefined {
  if (typeof value === 'string') return value;
  if (isObjectId(value)) return value.toHexString();
  return typeof value === 'bigint' || Number.isFinite(value) ? String(value as number) : undefined;
}

/**
 * A record's label starts as two lines of JSON, and its id is the hash of the first. JSON keeps
 * fields apart, and escapes line ends, NUL and lone surrogates.
 */
export function nameRecord(subject: Subject): { id: string; label: string } {
  const identity = JSON.stringify([subject.kind, subject.operation, subject.scope, subject.key]);
  return {
    id: hash('sha256', identity, 'base64url'),
    label: `${identity}\n${JSON.stringify(subject.route)}`,
  };
}

export function idOf({ kind, operation, scope, key }: Identity): string {
  return nameRecord({ kind, operation, scope, key, route: '' }).id;
}

export function isRecordId(value: unknown): boolean {
  return typeof value === 'string' && /^[\w-]{43}$/.test(value);
}

type IdentityFields = [CallerKind, string, string, string];

const isText = (value: unknown): boolean => typeof value === 'string';

/** Throws if the label is damaged. */
export function subjectOf(label: string): Subject {
  const [identity, where] = label.split('\n', 2) as [string, string];
  const [kind, operation, scope, key] = JSON.parse(identity) as IdentityFields;
  const route = JSON.parse(where) as Subject['route'];
  const isRoute = isText(route) || (isText(route[0]) && isText(route[1]));
  if (!isRoute || ![kind, operation, scope, key].every(isText)) {
    throw new TypeError('A field of the label is not text.');
  }
  return { kind, operation, scope, key, route };
}

/** What attempts have added to a label, from format 2 on. */
export function entryLines(label: string): string[] {
  return label.split('\n').slice(2);
}

/** Shaped as a version 4 UUID, which every provider's format check accepts. */
export function deriveKey(id: string, label: string): string {
  if (typeof label !== 'string' || label === '') {
    throw new TypeError("deriveKey() needs a label that names the effect, such as 'charge'.");
  }
  const hex = hash('sha256', JSON.stringify([id, label]), 'hex');
  const variant = '89ab'[Number.parseInt(hex[16]!, 16) % 4]!;
  return `${hex.slice(0, 8)}-${hex.slice(8, 12)}-4${hex.slice(13, 16)}-${variant}${hex.slice(17, 20)}-${hex.slice(20, 32)}`;
}
