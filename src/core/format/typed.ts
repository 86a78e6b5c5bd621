import { types } from 'node:util';
import type { OptionCheck } from '../option-checks.js';
import { define, hasHiddenFields, isPlain } from './data-kind.js';
import { hidingOf } from './hiding.js';

export type Class<Instance extends object = object> = abstract new (...args: never[]) => Instance;

/** What comes back when a value of type `T` has been stored, and is given the class of `Instance`. */
export type Typed<T, Instance> = unknown extends T
  ? Instance
  : T extends Date | Uint8Array
    ? T
    : T extends readonly (infer Member)[]
      ? Typed<Member, Instance>[]
      : T extends ReadonlyMap<infer Key, infer Value>
        ? Map<Key, Typed<Value, Instance>>
        : T extends ReadonlySet<infer Member>
          ? Set<Typed<Member, Instance>>
          : T extends object
            ? Instance
            : T;

/** What a class says of one of its fields. */
export interface FieldRule {
  readonly isExcluded: boolean;
  /** The class may send something else in the field's place. */
  readonly isMasked?: boolean;
  readonly declared?: ((owner: object) => Declared) | undefined;
}

/** The class of the objects that a field holds. */
export interface Declared {
  classOf(data: object): Class | undefined;
  readonly discriminator?: Discriminator | undefined;
}

/** The property that tells subclasses apart, and its value for an instance. */
export interface Discriminator {
  readonly property: string;
  readonly nameOf: (instance: object) => string | undefined;
}

/** The instances that `asType` has made. Their fields that are not enumerable are data too. */
export const givenAClass = new WeakSet<object>();

/** What a toJSON() gave is not the fields of its class, and a built-in has state besides fields. */
function isMadeOfFields(type: unknown): type is Class {
  const prototype: unknown = typeof type === 'function' && type.prototype;
  if (!prototype || 'toJSON' in Object(prototype)) return false;
  return Object.prototype.toString.call(prototype) === '[object Object]';
}

export const A_CLASS: OptionCheck = {
  expected:
    "a class without a toJSON(), since what that gives is stored in place of its fields. For an array, name its members' class",
  accepts: isMadeOfFields,
};

/**
 * Gives stored data a class. No constructor, setter or transform runs: the fields are those of an
 * instance already. A hidden field stays hidden, unless the class is there to mask it.
 */
export function asType(
  value: unknown,
  type: Class | undefined,
  ruleOf: ((type: Class, key: string) => FieldRule) | undefined,
): unknown {
  return type ? new Typing(ruleOf).convert(value, { classOf: () => type }) : value;
}

class Typing {
  /** A result that could not be stored comes here as it is, and may refer to itself. */
  private readonly instances = new Map<object, object>();

  constructor(private readonly ruleOf: Parameters<typeof asType>[2]) {}

  convert(value: unknown, declared: Declared): unknown {
    if (typeof value !== 'object' || value === null) return value;
    const convert = (member: unknown): unknown => this.convert(member, declared);
    if (Array.isArray(value)) return value.map(convert);
    if (types.isSet(value)) return new Set(Array.from(value, convert));
    if (types.isMap(value)) return new Map(Array.from(value, ([key, it]) => [key, convert(it)]));
    if (!isPlain(value) && !hasHiddenFields(value)) return value;
    const type = declared.classOf(value);
    if (!isMadeOfFields(type)) return value;
    return this.instances.get(value) ?? this.instanceFrom(value, type, declared);
  }

  private instanceFrom(data: object, type: Class, { discriminator }: Declared): object {
    const instance = Object.create(type.prototype as object) as object;
    this.instances.set(data, instance);
    givenAClass.add(instance);
    for (const key of Object.getOwnPropertyNames(data)) {
      const { isExcluded, isMasked, declared } = this.ruleOf?.(type, key) ?? {};
      const field: unknown = Reflect.get(data, key);
      const hiding = hidingOf(data, key);
      const isShown =
        !hiding || (hiding === 'masked' && !!isMasked) || key === discriminator?.property;
      const value = declared ? this.convert(field, declared(data)) : field;
      define(instance, key, value, isShown && !isExcluded);
    }
    return instance;
  }
}
