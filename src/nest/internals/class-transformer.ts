// No public function of class-transformer tells whether a field has @Transform() or @Type().
import type * as ClassTransformer from 'class-transformer';

/** `TransformationType.CLASS_TO_PLAIN`, which a type-only import cannot bring. */
export const TO_PLAIN = 1 as ClassTransformer.TransformationType;

type Find<Found> = (type: object, key: string, direction?: typeof TO_PLAIN) => Found;

/** Where the decorators leave their metadata. */
export interface TransformerStorage {
  findTransformMetadatas: Find<ClassTransformer.TransformMetadata[]>;
  findTypeMetadata: Find<ClassTransformer.TypeMetadata | undefined>;
  findExposeMetadata: Find<ClassTransformer.ExposeMetadata | undefined>;
  findExposeMetadataByCustomName: Find<ClassTransformer.ExposeMetadata | undefined>;
}

/** Each build of the package has a storage of its own. Node loads `cjs`, and webpack `esm5`. */
async function storageIn(build: 'cjs' | 'esm5'): Promise<TransformerStorage> {
  try {
    // Literal names in a try block, for bundlers.
    if (build === 'cjs') {
      // @ts-expect-error The file has no types.
      return (await import('class-transformer/cjs/storage.js')).defaultMetadataStorage;
    }
    // @ts-expect-error Nor has this one.
    return (await import('class-transformer/esm5/storage.js')).defaultMetadataStorage;
  } catch (cause) {
    throw unreachable(cause);
  }
}

function unreachable(cause?: unknown): Error {
  return new Error(
    'IdempotencyModule cannot read the decorators of class-transformer, so a result could show what its class masks. Install one copy of class-transformer 0.4 or 0.5. In a bundle, treat the package and its subpaths alike: all external, or none.',
    { cause },
  );
}

/** Finds the storage that the app's decorators write to, by writing to it. */
export async function storageOf(transformer: typeof ClassTransformer): Promise<TransformerStorage> {
  class Probe {}
  transformer.Transform(() => undefined)(Probe.prototype, 'field');
  for (const build of ['cjs', 'esm5'] as const) {
    const storage = await storageIn(build);
    if (storage?.findTransformMetadatas?.(Probe, 'field', TO_PLAIN).length) return storage;
  }
  throw unreachable();
}
