// Stored format: an id's first character picks one of 64 buckets. A bucket's records and its index
// share a hash tag, so that one script may touch them in a Cluster. Elsewhere, records of
// format 2 all have their entries in the first bucket's index.
export const BUCKETS = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_';

/** The nth hashes to the nth 64th of the slots, so that masters get even shares. */
const HASH_TAGS = `
  mm I4 9i LY 8D J9 Bl Z5 Hb kv JB iV YC zW IO xw nC MW lc Ow mN 6R 9J K7 KL 91 Il m5 HA kU Ja iu
  Oi k0 MI 8y Ld op ND x1 jf Ir hF KR ik XS yg Zs LG oS Ng ms 7B Br 5b i3 iH Xp yD O1 jE IQ he Kq
`.match(/\w+/g)!;

/** By bucket, the `prefix` that goes before an id to make a record's key, and the `index`'s key. */
export type BucketKeys = Readonly<Record<string, { prefix: string; index: string }>>;

export function nameBuckets(keyPrefix: string): BucketKeys {
  return Object.fromEntries(
    HASH_TAGS.map((tag, at) => {
      const prefix = `${keyPrefix}{${tag}}`;
      return [BUCKETS[at], { prefix, index: `${prefix}unfinished` }];
    }),
  );
}
