import {
  checkDepth,
  hasHiddenFields,
  kindOf,
  showsNoData,
  UnsupportedData,
  WITH_HIDDEN_FIELDS,
  type HasToJSON,
} from './data-kind.js';

/** What comes back when a value of type `T` has been stored: its data, without classes or methods. */
export type StoredForm<T> = unknown extends T
  ? T
  : T extends Date
    ? Date
    : T extends Uint8Array
      ? Buffer
      : T extends { toJSON(...args: never[]): infer Json }
        ? StoredForm<Json>
        : T extends ReadonlyMap<infer Key, infer Value>
          ? Map<StoredForm<Key>, StoredForm<Value>>
          : T extends ReadonlySet<infer Member>
            ? Set<StoredForm<Member>>
            : T extends readonly unknown[]
              ? { [Index in keyof T]: StoredForm<T[Index]> }
              : T extends object
                ? {
                    [Key in keyof T as IsMethod<T[Key]> extends true ? never : Key]: StoredForm<
                      T[Key]
                    >;
                  }
                : T;

type IsMethod<T> = unknown extends T
  ? false
  : [T] extends [(...args: never[]) => unknown]
    ? true
    : false;

/** Whether the instance's class keeps this field from clients. */
export type Hides = (instance: object, key: string) => boolean;

// Stored format: JSON, in which what JSON lacks is an object with one key that starts with `$`.
// The value's own keys that start with `$` get a second one, and a hidden field's key gets `$#`.
const HIDDEN = '$#';
const REVIVERS: Readonly<Record<string, (content: never) => unknown>> = {
  $undefined: () => undefined,
  $number: (text: string) => Number(text),
  $bigint: (text: string) => BigInt(text),
  $date: (time: number) => new Date(time),
  $bytes: (base64: string) => Buffer.from(base64, 'base64'),
  $map: (entries: [unknown, unknown][]) => new Map(entries),
  $set: (members: unknown[]) => new Set(members),
};

function define(target: object, key: string, value: unknown, enumerable: boolean): void {
  Object.defineProperty(target, key, { value, enumerable, writable: true, configurable: true });
}

function setKey(target: Record<string, unknown>, key: string, value: unknown): void {
  if (key === '__proto__') define(target, key, value, true);
  else target[key] = value;
}

function toJson(value: unknown, depth: number, hides?: Hides): unknown {
  if (value === null || typeof value === 'string' || typeof value === 'boolean') return value;
  if (typeof value === 'number') {
    // Adding 0 turns -0 into 0, as JSON does.
    return Number.isFinite(value) ? value + 0 : { $number: String(value) };
  }
  if (value === undefined) return { $undefined: 0 };
  if (typeof value === 'bigint') return { $bigint: String(value) };
  if (typeof value !== 'object') throw UnsupportedData.holding(typeof value);

  checkDepth(++depth);
  switch (kindOf(value)) {
    case 'object':
      return fieldsToJson(value, Object.keys(value), depth, hides);
    case 'instance':
      if (showsNoData(value)) throw UnsupportedData.hiding(value);
      if (hides && hasHiddenFields(value)) {
        const isHidden = (key: string): boolean =>
          !Object.getOwnPropertyDescriptor(value, key)!.enumerable;
        return fieldsToJson(value, Object.getOwnPropertyNames(value), depth, hides, isHidden);
      }
      return fieldsToJson(value, Object.keys(value), depth, hides, hides?.bind(undefined, value));
    case 'array':
      return allToJson(value as unknown[], depth, hides);
    case 'date':
      return { $date: toJson((value as Date).getTime(), depth) };
    case 'bytes':
      return { $bytes: Buffer.from(value as Uint8Array).toString('base64') };
    case 'map':
      return { $map: allToJson(value as Map<unknown, unknown>, depth - 1, hides) };
    case 'set':
      return { $set: allToJson(value as Set<unknown>, depth, hides) };
    case 'toJSON': {
      const data = (value as HasToJSON).toJSON();
      if (!hides || typeof data !== 'object' || data === null || kindOf(data) !== 'object') {
        return toJson(data, depth, hides);
      }
      // A serializer goes by the class and not by toJSON(), which may well list a hidden field.
      const isHidden = (key: string): boolean => key in value && hides(value, key);
      checkDepth(++depth);
      return fieldsToJson(data, Object.keys(data), depth, hides, isHidden);
    }
  }
}

function fieldsToJson(
  value: object,
  keys: string[],
  depth: number,
  hides: Hides | undefined,
  isHidden?: (key: string) => boolean,
): unknown {
  const json: Record<string, unknown> = {};
  for (const key of keys) {
    const member = toJson((value as Record<string, unknown>)[key], depth, hides);
    if (isHidden?.(key)) json[HIDDEN + key] = member;
    else setKey(json, key.startsWith('$') ? `$${key}` : key, member);
  }
  return json;
}

function allToJson(members: Iterable<unknown>, depth: number, hides: Hides | undefined): unknown[] {
  const json: unknown[] = [];
  for (const member of members) json.push(toJson(member, depth, hides));
  return json;
}

function fromJson(json: unknown): unknown {
  if (typeof json !== 'object' || json === null) return json;
  if (Array.isArray(json)) return json.map(fromJson);
  const value: Record<string, unknown> = {};
  for (const key of Object.keys(json)) {
    const member = fromJson((json as Record<string, unknown>)[key]);
    if (!key.startsWith('$')) setKey(value, key, member);
    else if (key.startsWith('$$')) value[key.slice(1)] = member;
    else if (!key.startsWith(HIDDEN)) return REVIVERS[key]!(member as never);
    else {
      Object.setPrototypeOf(value, WITH_HIDDEN_FIELDS);
      define(value, key.slice(HIDDEN.length), member, false);
    }
  }
  return value;
}

function revived(json: unknown, text: string): unknown {
  return text.includes('"$') ? fromJson(json) : json;
}

/** Throws if the value is not plain data. */
export function encodeValue(value: unknown): string {
  return encodeAndCopy(value).text;
}

/**
 * Also gives the copy that `decodeValue` would make of the text, without parsing it. In both, a
 * field that `hides` names is not enumerable, so code can read it and serializers pass it over.
 */
export function encodeAndCopy(
  value: unknown,
  hides?: Hides,
): { text: string; copy: () => unknown } {
  const json = toJson(value, 0, hides);
  const text = JSON.stringify(json);
  return { text, copy: () => revived(json, text) };
}

export function decodeValue(text: string): unknown {
  return revived(JSON.parse(text), text);
}
