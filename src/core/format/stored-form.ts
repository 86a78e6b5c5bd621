import {
  checkDepth,
  define,
  hasHiddenFields,
  kindOf,
  showsNoData,
  UnsupportedData,
  type HasToJSON,
} from './data-kind.js';
import { defineHidden, hidingOf, type Hiding } from './hiding.js';
import { givenAClass } from './typed.js';
import type { Class, Declared, Discriminator, FieldRule } from './typed.js';

/** What comes back when a value of type `T` has been stored: its data, without classes or methods. */
export type StoredForm<T> = unknown extends T
  ? T
  : T extends bigint | Json
    ? T
    : T extends Date
      ? Date
      : T extends Uint8Array
        ? Buffer
        : T extends { toJSON(...args: never[]): infer Data }
          ? StoredForm<Data>
          : T extends ReadonlyMap<infer Key, infer Value>
            ? Map<StoredForm<Key>, StoredForm<Value>>
            : T extends ReadonlySet<infer Member>
              ? Set<StoredForm<Member>>
              : T extends readonly unknown[]
                ? { [Index in keyof T]: StoredForm<T[Index]> }
                : T extends object
                  ? { [Key in keyof T as DataKey<Key, T[Key]>]: StoredForm<T[Key]> }
                  : T;

/** Comes back as it is. Without this case, a brand would be lost and a recursive type never end. */
type Json =
  string | number | boolean | null | readonly Json[] | { readonly [key: string]: Json | undefined };

/** The key, unless its value is a method. */
type DataKey<Key, T> = unknown extends T ? Key : [T] extends [Function] ? never : Key;

/** Tells what a class keeps from clients of one of its fields. */
export type Hides = (type: Class, key: string) => FieldRule;

// Stored format: JSON, in which what JSON lacks is an object with one key that starts with `$`.
// The value's own keys that start with `$` get a second one, and a hidden field's key gets a mark.
const MARKS: Readonly<Record<Hiding, string>> = { excluded: '$#', masked: '$*' };
const REVIVERS: Readonly<Record<string, (content: never) => unknown>> = {
  $undefined: () => undefined,
  $number: (text: string) => Number(text),
  $bigint: (text: string) => BigInt(text),
  $date: (time: number) => new Date(time),
  $bytes: (base64: string) => Buffer.from(base64, 'base64'),
  $map: (entries: [unknown, unknown][]) => new Map(entries),
  $set: (members: unknown[]) => new Set(members),
};

function setKey(target: Record<string, unknown>, key: string, value: unknown): void {
  if (key === '__proto__') define(target, key, value);
  else target[key] = value;
}

/** `declared` is what the field that holds the value says of its class. */
function toJson(value: unknown, depth: number, hides?: Hides, declared?: Declared): unknown {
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
      return fieldsToJson(value, depth, hides, declared?.classOf(value));
    case 'instance': {
      if (showsNoData(value) && !givenAClass.has(value)) throw UnsupportedData.hiding(value);
      const json = fieldsToJson(value, depth, hides, classOf(value), declared);
      if (declared?.discriminator) noteSubclass(json, value, declared.discriminator);
      return json;
    }
    case 'array':
      return allToJson(value as unknown[], depth, hides, declared);
    case 'date':
      return { $date: toJson((value as Date).getTime(), depth) };
    case 'bytes':
      return { $bytes: Buffer.from(value as Uint8Array).toString('base64') };
    case 'map':
      return { $map: allToJson(value as Map<unknown, unknown>, depth - 1, hides, declared) };
    case 'set':
      return { $set: allToJson(value as Set<unknown>, depth, hides, declared) };
    case 'toJSON': {
      const data = (value as HasToJSON).toJSON();
      const isFields = typeof data === 'object' && data !== null && kindOf(data) === 'object';
      if (!isFields) return toJson(data, depth, hides);
      // A serializer goes by the class and not by toJSON(), which may well list a hidden field.
      return fieldsToJson(data, depth + 1, hides, classOf(value), declared, value);
    }
  }
}

/** Without the name of its subclass, the data could not get that class back. */
function noteSubclass(json: object, instance: object, { property, nameOf }: Discriminator): void {
  const name = nameOf(instance);
  if (name !== undefined && !(property in json)) define(json, MARKS.excluded + property, name);
}

function classOf(instance: object): Class | undefined {
  return Object.getPrototypeOf(instance)?.constructor;
}

/** What either of two classes hides of a field is hidden. */
function stricterOf(own: FieldRule, other: FieldRule): FieldRule {
  return {
    isExcluded: own.isExcluded || other.isExcluded,
    isMasked: !!own.isMasked || !!other.isMasked,
    declared: other.declared ?? own.declared,
  };
}

/**
 * The fields are the `owner`'s own, or what its toJSON() gives. Its `type` may hide some, and so may
 * the class that is `declared` for it, which a serializer goes by.
 */
function fieldsToJson(
  fields: object,
  depth: number,
  hides: Hides | undefined,
  type: Class | undefined,
  declared?: Declared,
  owner = fields,
): Record<string, unknown> {
  checkDepth(depth);
  const json: Record<string, unknown> = {};
  const wasStored = hides && type && (hasHiddenFields(fields) || givenAClass.has(fields));
  const isSubclass = declared?.discriminator?.nameOf(owner) !== undefined;
  const otherType = isSubclass ? type : (declared?.classOf(owner) ?? type);
  for (const key of wasStored ? Object.getOwnPropertyNames(fields) : Object.keys(fields)) {
    const value = (fields as Record<string, unknown>)[key];
    let rule = hides && type && key in owner ? hides(type, key) : undefined;
    if (rule && otherType !== type) rule = stricterOf(rule, hides!(otherType!, key));
    const member = toJson(value, depth, hides, rule?.declared?.(owner));
    const earlier = wasStored ? hidingOf(fields, key) : undefined;
    if (rule?.isExcluded || earlier === 'excluded') json[MARKS.excluded + key] = member;
    else if (rule?.isMasked || earlier === 'masked') json[MARKS.masked + key] = member;
    else setKey(json, key.startsWith('$') ? `$${key}` : key, member);
  }
  return json;
}

function allToJson(
  members: Iterable<unknown>,
  depth: number,
  hides: Hides | undefined,
  declared: Declared | undefined,
): unknown[] {
  const json: unknown[] = [];
  for (const member of members) json.push(toJson(member, depth, hides, declared));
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
    else if (key.startsWith(MARKS.excluded)) defineHidden(value, key.slice(2), member, 'excluded');
    else if (key.startsWith(MARKS.masked)) defineHidden(value, key.slice(2), member, 'masked');
    else return REVIVERS[key]!(member as never);
  }
  return value;
}

function revived(json: unknown, text: string): unknown {
  return text.includes('"$') ? fromJson(json) : json;
}

export type Encoding = { readonly text: string; readonly copy: () => unknown };

/** Throws if the value is not plain data. */
export function encodeValue(value: unknown): string {
  return encodeAndCopy(value).text;
}

/**
 * Also gives the copy that `decodeValue` would make of the text, without parsing it. In both, a
 * field that a class hides or masks is not enumerable, so code can read it and serializers pass it over.
 */
export function encodeAndCopy(value: unknown, hides?: Hides): Encoding {
  const json = toJson(value, 0, hides);
  const text = JSON.stringify(json);
  return { text, copy: () => revived(json, text) };
}

export function decodeValue(text: string): unknown {
  return revived(JSON.parse(text), text);
}
