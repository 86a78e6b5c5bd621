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
      `holds an instance of ${instance.constructor.name}, whose state is private. Give that class a toJSON()`,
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
  const prototype = Object.getPrototypeOf(value) as object | null;
  return prototype === null || Object.getPrototypeOf(prototype) === null ? 'object' : 'instance';
}

/** An instance with methods but no data to see keeps its state elsewhere. */
export function showsNoData(instance: object): boolean {
  const members = Object.getOwnPropertyNames(Object.getPrototypeOf(instance));
  return members.length > 1 && Object.keys(instance).length === 0;
}

const privacyByClass = new WeakMap<object, boolean>();

/** Only a class's source shows its `#fields`. */
export function hasPrivateFields(instance: object): boolean {
  const prototype = Object.getPrototypeOf(instance) as object | null;
  if (prototype === null) return false;
  if (!privacyByClass.has(prototype)) {
    const ownClass = /\bthis\.#/.test(String(prototype.constructor));
    privacyByClass.set(prototype, ownClass || hasPrivateFields(prototype));
  }
  return privacyByClass.get(prototype)!;
}
