import { grantLikeRecords, revokeAll } from './grants.js';
import { identifier, literal, type Names } from './names.js';

/** One thing that the backend needs in the database. Any of them may have been dropped by itself. */
export interface SchemaPart {
  /** An SQL condition that reads only the catalog. */
  readonly isThere: string;
  readonly create: string;
}

export const hasRelation = (names: Names, name: string): string =>
  `(${names.oidOf(name)} IS NOT NULL)`;

const hasConstraint = (names: Names, table: string, kind: 'p' | 'f'): string =>
  `EXISTS (SELECT FROM pg_constraint WHERE conrelid = ${names.oidOf(table)} AND contype = '${kind}')`;

/** False for somebody else's table of the same name, which the attempt to create ours then names. */
export const hasRecords = (names: Names): string =>
  `(SELECT count(*) = 3 FROM pg_attribute WHERE attrelid = ${names.oidOf(names.table)}
  AND attname IN ('claimed_at', 'ttl_ms', 'lease_ends_at'))`;

/** The tables are the same in every release that has them. Replicas of an earlier one work on these too. */
export function tableParts(names: Names): SchemaPart[] {
  const { records, table } = names;
  const [renewals, labelParts] = [names.of('renewals'), names.of('label_parts')];

  const sideTable = (suffix: string, columns: string): SchemaPart => ({
    isThere: hasRelation(names, `${table}_${suffix}`),
    create: `CREATE TABLE ${names.of(suffix)} (${columns});
${revokeAll(names, `${table}_${suffix}`)}
${grantLikeRecords(names, names.of(suffix))}`,
  });
  const primaryKey = (name: string, columns: string): SchemaPart => ({
    isThere: hasConstraint(names, name, 'p'),
    create: `ALTER TABLE ${identifier(names.schema)}.${identifier(name)} ADD PRIMARY KEY (${columns});`,
  });
  const index = (suffix: string, definition: string): SchemaPart => ({
    isThere: hasRelation(names, `${table}_${suffix}`),
    create: `CREATE INDEX ${identifier(`${table}_${suffix}`)} ON ${records} ${definition};`,
  });

  return [
    {
      isThere: `EXISTS (SELECT FROM pg_namespace WHERE nspname = ${literal(names.schema)})`,
      create: `CREATE SCHEMA ${identifier(names.schema)};`,
    },
    {
      isThere: hasRecords(names),
      create: `-- Times are milliseconds since 1970 on this server's clock.
CREATE TABLE ${records} (
  claimed_at bigint NOT NULL,
  ttl_ms bigint NOT NULL,
  -- An unfinished record also lives while it has a lease.
  expires_at bigint NOT NULL,
  -- Counts while the record has no row among the renewals.
  lease_ends_at bigint NOT NULL,
  version integer NOT NULL,
  id text COLLATE "C" NOT NULL,
  fingerprint text NOT NULL,
  owner text COLLATE "C" NOT NULL,
  label bytea,
  result bytea
) WITH (autovacuum_vacuum_scale_factor = 0.05);
${revokeAll(names, table)}
IF ${hasRelation(names, `${table}_label_parts`)} THEN DELETE FROM ${labelParts}; END IF;`,
    },
    primaryKey(table, 'id'),
    index('finished', '(expires_at) WHERE result IS NOT NULL'),
    index('unfinished', '(expires_at, id) WHERE result IS NULL'),

    // A renewal that changed the record's own row would make its owner's transaction fail at
    // REPEATABLE READ and above.
    sideTable('renewals', 'id text COLLATE "C" NOT NULL, lease_ends_at bigint NOT NULL'),
    primaryKey(`${table}_renewals`, 'id'),
    {
      isThere: hasConstraint(names, `${table}_renewals`, 'f'),
      create: `-- A lease that has outlived its record would count for the id's next one.
DELETE FROM ${renewals} l WHERE NOT EXISTS (SELECT FROM ${records} r WHERE r.id = l.id);
ALTER TABLE ${renewals} ADD FOREIGN KEY (id) REFERENCES ${records} ON DELETE CASCADE;`,
    },

    // No foreign key: its checks would make SERIALIZABLE transactions on unrelated keys fail each
    // other. claimed_at keeps the parts of a record that was deleted by hand from the id's next one.
    sideTable(
      'label_parts',
      'claimed_at bigint NOT NULL, place bigint GENERATED ALWAYS AS IDENTITY, id text COLLATE "C", part bytea NOT NULL',
    ),
    primaryKey(`${table}_label_parts`, 'id, place'),

    // The oldest revision of the routines whose callers can work here.
    sideTable('version', 'version integer PRIMARY KEY'),

    {
      isThere: hasRelation(names, `${table}_item`),
      create: `-- One call. Start and size mark its label or result among the bytes of the batch. Callers fill the
-- fields by position, so none can be added: each routine names what detail and size are to it.
CREATE TYPE ${names.of('item')} AS (
  action text, id text COLLATE "C", owner text COLLATE "C", detail text COLLATE "C", version integer,
  lease_ms bigint, ttl_ms bigint, keep_ms bigint, start integer, size integer);`,
    },
  ];
}
