import { idOf, isRecordId, nameFrom } from '../format/identity.js';
import type { CallerKind, Identity } from '../format/identity.js';
import { QUOTED_KEY, unescapeKey } from '../format/quoted-key.js';
import { checkOptions, oneOf, type OptionCheck } from '../option-checks.js';
import type { Runtime } from '../runtime.js';
import { Found } from './found.js';

/** Names a record. A report from `inspect` or `listUnknown` is one, also after a trip through JSON. */
export interface RecordRef {
  /** How the call came in. Without it, a record of the service is tried, and then one of HTTP. */
  kind?: CallerKind | undefined;
  /** A GraphQL field's response name or a message's pattern. */
  operation?: string | undefined;
  /** For a request: the user's id, `tenantId/id`, or empty for callers without an id. */
  scope: string | number;
  key: string | number;
}

export interface IdRef {
  id: string;
  /** For a finished record, whose id does not tell whether it takes a reply or a value. */
  kind?: CallerKind | undefined;
}

export type RevisionRef = (RecordRef | IdRef) & { revision: string };

export const TEXT: OptionCheck = {
  expected: 'text',
  accepts: (value) => typeof value === 'string',
};
export const NAME: OptionCheck = {
  expected: 'text',
  accepts: (value) => nameFrom(value) !== undefined,
};
const SCOPE: OptionCheck = {
  expected: "text (with only a key, try '' or listUnknown({ key }))",
  accepts: NAME.accepts,
};
const KIND = oneOf('http', 'graphql', 'message', 'service');
const ID: OptionCheck = { expected: "a record's id of 43 characters", accepts: isRecordId };
const REF_CHECKS = { kind: KIND, operation: TEXT, scope: SCOPE, key: NAME };

/** A key as a header may have it: in quotes, with escapes, and with parameters after them. */
const KEY_IN_HEADER = new RegExp(String.raw`^${QUOTED_KEY}\s*(?:;.*)?$`);

/** A key copied from a header or a log may have its quotes, or spaces around it. */
export function bareKey(typed: string): string {
  const key = typed.trim();
  const quoted = KEY_IN_HEADER.exec(key)?.[1];
  return quoted === undefined ? key : unescapeKey(quoted);
}

export function identityOf(where: string, ref: RecordRef | undefined): Identity {
  const { kind = 'service', operation = '', scope = null, key = null } = ref ?? {};
  checkOptions(where, { kind, operation, scope, key }, REF_CHECKS);
  return { kind, operation, scope: String(scope), key: String(key) };
}

/** The live record of an id. Work that signed its caller in leaves an alias, which this follows. */
async function read(runtime: Runtime, id: string, asked?: Identity): Promise<Found | undefined> {
  const record = await runtime.read(id);
  const found = record && new Found(runtime.keyring, record, id, asked);
  const alias = found?.saved;
  if (alias?.kind !== 'alias') return found;
  const target = await runtime.read(alias.id);
  if (target?.fingerprint !== alias.fingerprint) return undefined;
  return new Found(runtime.keyring, target, alias.id, asked);
}

/** The live records that `ref` may mean, the likeliest first. */
export async function* recordsAt(
  runtime: Runtime,
  where: string,
  ref: RecordRef | IdRef,
): AsyncGenerator<Found, undefined> {
  const { id, kind, key = '' } = Object(ref) as Partial<RecordRef & IdRef>;
  if (id !== undefined && key === '') {
    checkOptions(where, { id, kind }, { id: ID, kind: KIND });
    const found = await read(runtime, id);
    if (found) yield found;
    return;
  }
  const typed = identityOf(where, ref as RecordRef);
  for (const spelling of new Set([typed.key, bareKey(typed.key)])) {
    for (const each of kind ? [kind] : (['service', 'http'] as const)) {
      const identity = { ...typed, kind: each, key: spelling };
      const found = await read(runtime, idOf(identity), identity);
      if (found) yield found;
    }
  }
}
