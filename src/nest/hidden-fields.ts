import type * as ClassTransformer from 'class-transformer';
import type { Hides } from '../core/format/stored-form.js';
import { isMissingPackage } from './optional-package.js';
import { remembering } from './remembering.js';

/**
 * class-transformer does not publish its decorators' metadata. So it gets a stand-in for an
 * instance to serialize, and a field that it never reads is one that the class hides.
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

/** Tells which fields `@Exclude()` keeps out of replies. `undefined` without class-transformer. */
export async function loadHiddenFields(): Promise<Hides | undefined> {
  let transformer: typeof ClassTransformer;
  try {
    transformer = await import('class-transformer');
  } catch (error) {
    if (isMissingPackage(error, 'class-transformer')) return undefined;
    throw error;
  }
  const byClass = new WeakMap<object, (key: string) => boolean>();
  return (instance, key) => {
    const type: object = Object.getPrototypeOf(instance)?.constructor ?? Object;
    const hides =
      byClass.get(type) ?? remembering((name) => !serializerReads(transformer, type, name));
    byClass.set(type, hides);
    return hides(key);
  };
}
