import type { Type } from '@nestjs/common';
import { unsupportedNest } from './enhancers.js';

interface ObjectClass {
  readonly name: string;
  readonly target: Type;
  readonly properties?: readonly { readonly name: string; readonly schemaName: string }[];
}

/** From the global that @nestjs/graphql keeps: importing it would break bundles that lack it. */
export function objectClasses(): ObjectClass[] {
  const { GqlTypeMetadataStorage: storage } = globalThis as {
    GqlTypeMetadataStorage?: { getObjectTypesMetadata?(): ObjectClass[] };
  };
  if (!storage?.getObjectTypesMetadata) throw unsupportedNest('@nestjs/graphql hides its types');
  return storage.getObjectTypesMetadata();
}

const classesByName = new Map<string, ObjectClass | undefined>();
const namesByPrototype = new WeakMap<object, string | undefined>();

/** The `@ObjectType()` class of a type in the schema. A schema-first app has none. */
export function classNamed(typeName: string): ObjectClass | undefined {
  if (!classesByName.has(typeName)) {
    const found = objectClasses().find(({ name }) => name === typeName);
    classesByName.set(typeName, found);
  }
  return classesByName.get(typeName);
}

/** The type of the nearest `@ObjectType()` class that the object is an instance of. */
export function typeNameOf(object: object): string | undefined {
  const prototype = Object.getPrototypeOf(object) as object | null;
  if (!prototype) return undefined;
  if (!namesByPrototype.has(prototype)) {
    const own = objectClasses().find(({ target }) => target.prototype === prototype);
    const isUnique = own && classNamed(own.name)?.target === own.target;
    namesByPrototype.set(prototype, isUnique ? own.name : typeNameOf(prototype));
  }
  return namesByPrototype.get(prototype);
}

/** The property that a field reads, which `@Field({ name })` makes differ from the field's name. */
export function propertyOf(typeName: string, field: string): string {
  const properties = classNamed(typeName)?.properties;
  return properties?.find(({ schemaName }) => schemaName === field)?.name ?? field;
}
