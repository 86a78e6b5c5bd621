import { Logger } from '@nestjs/common';
import type * as ClassTransformer from 'class-transformer';
import type { Hides } from '../core/format/stored-form.js';
import type { Class, Declared, FieldRule } from '../core/format/typed.js';
import { storageOf, TO_PLAIN, type TransformerStorage } from './internals/class-transformer.js';
import { isMissingPackage } from '../core/optional-package.js';
import { remembering } from './remembering.js';

/**
 * Strategies, groups and inheritance decide together what class-transformer leaves out. So it gets a
 * stand-in for an instance to serialize, and a field that it never reads is one that the class hides.
 */
function serializerReads(transformer: typeof ClassTransformer, type: object, key: string): boolean {
  let wasRead = false;
  // Every field is the stand-in itself. The check for cycles passes over those, so none of the
  // app's @Transform() functions runs. A @Type() discriminator would throw on all but an array.
  const fields = Object.setPrototypeOf({ [key]: true }, Array.prototype) as object;
  const standIn: object = new Proxy(fields, {
    get(_fields, name) {
      wasRead ||= name === key;
      return name === 'constructor' ? type : standIn;
    },
  });
  // The function was renamed in 0.4.1.
  const serialize = transformer.instanceToPlain ?? transformer.classToPlain;
  try {
    serialize(standIn, { enableCircularCheck: true });
  } catch {
    // A @Type() function threw. The fields that were not reached count as hidden, which is safe.
  }
  return wasRead;
}

/**
 * Whether a reply may have something else in the field's place. No trial could clear a transform,
 * which may read the current user or the time, and so leave the value as it is for one caller only.
 */
function mayMask(storage: TransformerStorage, type: Class, key: string): boolean {
  const { since, until } = storage.findExposeMetadata(type, key)?.options ?? {};
  // A getter that is exposed under this field's name takes its place.
  const { propertyName = key } = storage.findExposeMetadataByCustomName(type, key) ?? {};
  const isTransformed = storage.findTransformMetadatas(type, key, TO_PLAIN).length > 0;
  return isTransformed || propertyName !== key || Boolean(since || until);
}

/** What `@Type()` says of the objects in one field of `owner`. */
function declaredBy(metadata: ClassTransformer.TypeMetadata, owner: object): Declared {
  const { typeFunction, reflectedType, propertyName, options } = metadata;
  const { property = '', subTypes = [] } = options?.discriminator ?? {};
  const context = { newObject: owner, object: owner, property: propertyName };
  const nameOf = (instance: object): string | undefined =>
    subTypes.find(({ value }) => value === instance.constructor)?.name;
  return {
    discriminator: options?.discriminator && { property, nameOf },
    classOf: (data) =>
      subTypes.find(({ name }) => name === Reflect.get(data, property))?.value ??
      (typeFunction ? typeFunction(context) : reflectedType),
  };
}

const SHOWN: FieldRule = { isExcluded: false };
const EXCLUDED: FieldRule = { isExcluded: true };

function rulesOf(
  transformer: typeof ClassTransformer,
  storage: TransformerStorage,
  type: Class,
): (key: string) => FieldRule {
  const isExcluded = remembering((key) => !serializerReads(transformer, type, key));
  // Only decorated fields, since a client may choose the names of the others.
  const decorated = new Map<string, FieldRule>();
  const isDecorated = remembering((key) => {
    const isMasked = mayMask(storage, type, key);
    const typeMetadata = storage.findTypeMetadata(type, key);
    if (!isMasked && !typeMetadata) return false;
    // Said once, because a field that is missing from a reply would otherwise be a riddle.
    if (isMasked) {
      new Logger('Idempotency').log(
        `${type.name} may mask its field ${JSON.stringify(key)}, so a stored result sends that field only if its call has the type option.`,
      );
    }
    decorated.set(key, {
      isExcluded: isExcluded(key),
      isMasked,
      declared: typeMetadata && ((owner) => declaredBy(typeMetadata, owner)),
    });
    return true;
  });
  return (key) => {
    if (isDecorated(key)) return decorated.get(key)!;
    return isExcluded(key) ? EXCLUDED : SHOWN;
  };
}

async function load(): Promise<Hides | undefined> {
  let transformer: typeof ClassTransformer;
  try {
    transformer = await import('class-transformer');
  } catch (error) {
    if (isMissingPackage(error, 'class-transformer')) return undefined;
    throw error;
  }
  const storage = await storageOf(transformer);
  const byClass = new WeakMap<Class, (key: string) => FieldRule>();
  return (type, key) => {
    if (!byClass.has(type)) byClass.set(type, rulesOf(transformer, storage, type));
    return byClass.get(type)!(key);
  };
}

let loading: Promise<Hides | undefined> | undefined;

/** Tells what class-transformer's decorators keep out of replies. `undefined` without that package. */
export function loadHiddenFields(): Promise<Hides | undefined> {
  return (loading ??= load());
}
