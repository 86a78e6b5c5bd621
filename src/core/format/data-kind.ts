import { types } from 'node:util';

/** Deep enough for any real document, and far from the end of the call stack. */
const MAX_DEPTH = 200;

export type DataKind =
  'object' | 'instance' | 'array' | 'date' | 'bytes' | 'map' | 'set' | 'toJSON';

export interface HasToJSON {
  toJSON(): unknown;
}

/** A value that can be neither fingerprinted nor stored. The message continues "The value …". */
export class UnsupportedData extends Error {
  static holding(what: string): UnsupportedData {
    return new UnsupportedData(`holds a value of type ${what}, which is not plain data`);
  }

  static hiding(instance: object): UnsupportedData {
    return new UnsupportedData(
      `holds an instance of ${instance.constructor.name}, whose state may be private. Give that class a toJSON(), or spread the instance into a plain object if all of its fields are public`,
    );
  }
}

export function checkDepth(depth: number): void {
  if (depth > MAX_DEPTH) {
    throw new UnsupportedData(`is nested more than ${MAX_DEPTH} levels deep, or refers to itself`);
  }
}

/** How fingerprints and stored results read an object. */
export function kindOf(value: object): DataKind {
  if (Array.isArray(value)) return 'array';
  const hasToJSON = typeof (value as Partial<HasToJSON>).toJSON === 'function';
  if (!hasToJSON && Object.getPrototypeOf(value) === Object.prototype) return 'object';
  // These checks, unlike instanceof, also hold for values of another realm, as under Jest.
  if (types.isDate(value)) return 'date';
  if (types.isUint8Array(value)) return 'bytes';
  if (hasToJSON) return 'toJSON';
  if (types.isMap(value)) return 'map';
  if (types.isSet(value)) return 'set';
  // Other built-ins and streams keep their content where a walk over keys does not see it.
  const tag = Object.prototype.toString.call(value).slice('[object '.length, -1);
  if (tag !== 'Object') throw UnsupportedData.holding(tag);
  if (typeof (value as { pipe?: unknown }).pipe === 'function') {
    throw UnsupportedData.holding('Stream');
  }
  return isPlain(value) ? 'object' : 'instance';
}

export function isPlain(value: object): boolean {
  const prototype = Object.getPrototypeOf(value) as object | null;
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

export function sameKeys(one: readonly string[], other: readonly string[]): boolean {
  if (one.length !== other.length) return false;
  for (let at = 0; at < one.length; at++) if (one[at] !== other[at]) return false;
  return true;
}

/** Not an assignment, which would call a setter, and fail on a getter or `__proto__`. */
export function define(target: object, key: string, value: unknown, enumerable = true): void {
  Object.defineProperty(target, key, { value, enumerable, writable: true, configurable: true });
}

/** An instance with methods but no data to see keeps its state elsewhere. */
export function showsNoData(instance: object): boolean {
  const members = Object.getOwnPropertyNames(Object.getPrototypeOf(instance));
  return members.length > 1 && Object.keys(instance).length === 0;
}

/**
 * The prototype of a stored result's objects that have hidden fields. Those are not enumerable, and
 * yet they are data, which must count if the result becomes a payload or a part of another result.
 */
export const WITH_HIDDEN_FIELDS: object = {};

export function hasHiddenFields(instance: object): boolean {
  return Object.getPrototypeOf(instance) === WITH_HIDDEN_FIELDS;
}

type Getter = (this: object) => unknown;

const gettersByPrototype = new WeakMap<object, Getter[] | undefined>();

function membersOf(owner: object): { value?: unknown; get?: Getter }[] {
  return Reflect.ownKeys(owner).map((key) => Object.getOwnPropertyDescriptor(owner, key)!);
}

/** The getters of a class and its base classes, or `undefined` if any of them has a method. */
function gettersOf(prototype: object): Getter[] | undefined {
  if (gettersByPrototype.has(prototype)) return gettersByPrototype.get(prototype);
  const base = Object.getPrototypeOf(prototype) as object | null;
  if (base === null) return [];
  const { constructor } = prototype;
  const members = membersOf(prototype).filter(({ value }) => value !== constructor);
  const statics = Object.hasOwn(prototype, 'constructor') ? membersOf(constructor) : [];
  const hasMethod =
    members.some(({ value }) => typeof value === 'function') ||
    // Without a parameter it has no instance to read. Nest's CLI plugins add such a method to DTOs.
    statics.some(({ value }) => typeof value === 'function' && value.length > 0);
  const own = members.flatMap(({ get }) => get ?? []);
  const getters = hasMethod ? undefined : gettersOf(base)?.concat(own);
  gettersByPrototype.set(prototype, getters);
  return getters;
}

function resultOf(getter: Getter, target: object): unknown {
  try {
    return getter.call(target);
  } catch (error) {
    return String(error);
  }
}

/**
 * Whether code could read more from an instance than its enumerable properties. Nothing lists
 * `#fields`, or the `WeakMap`s that they compile to, so this goes by what could read them. A getter
 * is tried on a copy, which lacks that state. A method may have effects, so it cannot be tried.
 */
export function mayHideState(instance: object, digestOf: (value: unknown) => string): boolean {
  const prototype = Object.getPrototypeOf(instance) as object;
  const getters = gettersOf(prototype);
  if (!getters || Reflect.ownKeys(instance).length > Object.keys(instance).length) return true;
  if (getters.length === 0) return false;
  const copy = Object.setPrototypeOf({ ...instance }, prototype) as object;
  const differs = (getter: Getter): boolean => {
    const [real, copied] = [resultOf(getter, instance), resultOf(getter, copy)];
    return real !== copied && digestOf(real) !== digestOf(copied);
  };
  return showsNoData(instance) || getters.some(differs);
}
