// How stored data remembers which of its fields a class kept from clients.
import { types } from 'node:util';
import { define, WITH_HIDDEN_FIELDS } from './data-kind.js';

/** An excluded field is for no client. A masked one may go out through its class. */
export type Hiding = 'excluded' | 'masked';

const maskedKeys = new WeakMap<object, Set<string>>();

export function defineHidden(data: object, key: string, value: unknown, hiding: Hiding): void {
  Object.setPrototypeOf(data, WITH_HIDDEN_FIELDS);
  define(data, key, value, false);
  if (hiding === 'masked')
    maskedKeys.set(data, (maskedKeys.get(data) ?? new Set<string>()).add(key));
}

export function hidingOf(data: object, key: string): Hiding | undefined {
  if (maskedKeys.get(data)?.has(key)) return 'masked';
  return Object.prototype.propertyIsEnumerable.call(data, key) ? undefined : 'excluded';
}

/** Makes the masked fields of stored data enumerable. They are hidden again when it is stored. */
export function showMasked(data: unknown): void {
  if (typeof data !== 'object' || data === null || types.isUint8Array(data)) return;
  if (Symbol.iterator in data) {
    for (const member of data as Iterable<unknown>) showMasked(member);
    return;
  }
  for (const key of Object.getOwnPropertyNames(data)) showMasked(Reflect.get(data, key));
  for (const key of maskedKeys.get(data) ?? []) define(data, key, Reflect.get(data, key));
}
