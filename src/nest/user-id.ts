import { fingerprint } from '../core/format/fingerprint.js';
import { nameFrom } from '../core/format/identity.js';

// Stored format: a scope is part of a record's id, so none of this may change.

const ID_FIELDS = ['id', 'sub', 'userId', '_id'];

export function digestOfUser(user: unknown): string {
  try {
    return fingerprint(user);
  } catch (cause) {
    throw new TypeError(
      'request.user has no usable id and is not plain data. Give @Idempotent() a scope option.',
      { cause },
    );
  }
}

/** An id as text: a string, a number, bytes, or an object that prints itself, as an ObjectId does. */
export function idFrom(value: unknown, digestOf = digestOfUser): string | undefined {
  if (typeof value !== 'object' || value === null) return nameFrom(value) || undefined;
  if (ArrayBuffer.isView(value)) return Buffer.from(value as Uint8Array).toString('hex');
  const printed = Array.isArray(value)
    ? undefined
    : (value as { toString?(): string }).toString?.();
  if (printed && !printed.startsWith('[object ')) return printed;
  return Object.keys(value).length > 0 ? digestOf(value) : undefined;
}

/** The first field of the object that holds an id, and that id. */
export function idIn(holder: unknown): { field: string; id: string } | undefined {
  if (typeof holder !== 'object' || holder === null) return undefined;
  for (const field of ID_FIELDS) {
    const id = idFrom(Reflect.get(holder, field));
    if (id !== undefined) return { field, id };
  }
  return undefined;
}

function escaped(part: string): string {
  return part.replaceAll('%', '%25').replaceAll('/', '%2F');
}

/** The scope of a signed-in user, and the field that their id came from. */
export function scopeOf(user: unknown, session: unknown): [string, string] | undefined {
  const { field = 'session', id = idFrom((session as { userId?: unknown })?.userId) } =
    idIn(user) ?? {};
  if (id === undefined) return undefined;
  const tenant = idFrom((user as { tenantId?: unknown } | undefined)?.tenantId);
  return [tenant === undefined ? escaped(id) : `${escaped(tenant)}/${escaped(id)}`, field];
}
