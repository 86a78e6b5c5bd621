import type { Names } from '../names.js';

/** The same in every release so far. Replicas of an earlier one work on these too. */
export function createTables(names: Names): string {
  return `
-- Times are milliseconds since 1970 on this server's clock.
CREATE TABLE ${names.records} (
  claimed_at bigint NOT NULL,
  ttl_ms bigint NOT NULL,
  -- An unfinished record also lives while it has a lease.
  expires_at bigint NOT NULL,
  -- Until the first renewal.
  lease_ends_at bigint NOT NULL,
  version integer NOT NULL,
  id text COLLATE "C" PRIMARY KEY,
  fingerprint text NOT NULL,
  owner text COLLATE "C" NOT NULL,
  label bytea,
  result bytea
) WITH (autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX ${names.local('finished')} ON ${names.records} (expires_at) WHERE result IS NOT NULL;
CREATE INDEX ${names.local('unfinished')} ON ${names.records} (expires_at, id) WHERE result IS NULL;

-- A renewal that changed the record's own row would make its owner's transaction fail at
-- REPEATABLE READ and above.
CREATE TABLE ${names.of('renewals')} (
  id text COLLATE "C" PRIMARY KEY REFERENCES ${names.records} ON DELETE CASCADE,
  lease_ends_at bigint NOT NULL
);

-- One call. Start and size mark its label or result among the bytes of the batch. Callers fill the
-- fields by position, so none can be added: each routine names what detail and size are to it.
CREATE TYPE ${names.of('item')} AS (
  action text, id text COLLATE "C", owner text COLLATE "C", detail text COLLATE "C", version integer,
  lease_ms bigint, ttl_ms bigint, keep_ms bigint, start integer, size integer);

-- The oldest revision of the routines whose callers can work here. Those of revision 1 start only
-- while it is 1.
CREATE TABLE ${names.of('version')} (version integer PRIMARY KEY);
INSERT INTO ${names.of('version')} VALUES (1);
`;
}
