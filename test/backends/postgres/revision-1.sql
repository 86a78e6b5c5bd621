-- What migrationSql({ schema: 'released' }) gave at revision 1. It never changes.
DO $migrations$ BEGIN
PERFORM pg_advisory_xact_lock(7305790164731311);
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = E'released') THEN
  CREATE SCHEMA "released";
END IF;
IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = E'released' AND tablename = E'idempotency_keys_version') THEN
  CREATE TABLE "released"."idempotency_keys_version" (version integer PRIMARY KEY);
  INSERT INTO "released"."idempotency_keys_version" VALUES (0);
END IF;

IF (SELECT version FROM "released"."idempotency_keys_version") = 0 THEN

-- Times are milliseconds since 1970 on this server's clock.
CREATE TABLE "released"."idempotency_keys" (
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

CREATE INDEX "idempotency_keys_finished" ON "released"."idempotency_keys" (expires_at) WHERE result IS NOT NULL;
CREATE INDEX "idempotency_keys_unfinished" ON "released"."idempotency_keys" (expires_at, id) WHERE result IS NULL;

-- A renewal that changed the record's own row would make its owner's transaction fail at
-- REPEATABLE READ and above.
CREATE TABLE "released"."idempotency_keys_renewals" (
  id text COLLATE "C" PRIMARY KEY REFERENCES "released"."idempotency_keys" ON DELETE CASCADE,
  lease_ends_at bigint NOT NULL
);

-- One call. The detail is a claim's fingerprint or a new owner. Start and size mark its label or
-- result among the bytes of the batch.
CREATE TYPE "released"."idempotency_keys_item" AS (
  action text, id text COLLATE "C", owner text COLLATE "C", detail text COLLATE "C", version integer,
  lease_ms bigint, ttl_ms bigint, keep_ms bigint, start integer, size integer);

-- One call on one record. It locks the row only to write, and answers 'busy' rather than wait.
CREATE FUNCTION "released"."idempotency_keys_step"(item "released"."idempotency_keys_item", bytes bytea) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
  seen record;
  now_ms bigint;
  live boolean;
  locked boolean := false;
BEGIN
  LOOP
    SELECT r.*, coalesce((SELECT l.lease_ends_at FROM "released"."idempotency_keys_renewals" l WHERE l.id = r.id), r.lease_ends_at) AS held_until
    INTO seen FROM "released"."idempotency_keys" r WHERE r.id = item.id;
    now_ms := floor(date_part('epoch', clock_timestamp()) * 1000);
    live := FOUND AND (now_ms < seen.expires_at OR (seen.result IS NULL AND now_ms < seen.held_until));

    IF item.action IN ('claim', 'read') AND live THEN
      IF item.action = 'claim' AND seen.owner = item.owner THEN RETURN 'yes'; END IF;
      RETURN concat_ws(',', CASE WHEN seen.result IS NOT NULL THEN 'finished' WHEN now_ms < seen.held_until THEN 'held' ELSE 'lapsed' END,
        seen.version, seen.fingerprint, seen.owner, greatest(now_ms - seen.claimed_at, 0), encode(coalesce(seen.result, seen.label), 'base64'));
    ELSIF item.action = 'claim' THEN
      NULL;
    ELSIF NOT live THEN
      RETURN 'no';
    ELSIF seen.owner <> item.owner THEN
      -- The repeat of a hand-over that has happened.
      RETURN CASE WHEN seen.owner = item.detail THEN 'yes' ELSE 'no' END;
    ELSIF item.action = 'finish' AND seen.result IS NOT NULL THEN
      RETURN 'yes';
    ELSIF (seen.result IS NOT NULL) <> (item.action = 'replace') THEN
      RETURN 'no';
    ELSIF item.action IN ('take', 'resolve') AND now_ms < seen.held_until THEN
      RETURN 'no';
    END IF;

    EXIT WHEN locked;
    PERFORM FROM "released"."idempotency_keys" WHERE id = item.id FOR UPDATE SKIP LOCKED;
    locked := FOUND;
    -- A duplicate must not wait for the owner's commit.
    IF NOT locked THEN RETURN CASE item.action WHEN 'take' THEN 'no' ELSE 'busy' END; END IF;
  END LOOP;

  IF item.action = 'claim' THEN
    DELETE FROM "released"."idempotency_keys_renewals" WHERE id = item.id;
    UPDATE "released"."idempotency_keys" SET result = NULL, (claimed_at, ttl_ms, expires_at, lease_ends_at, version, id, fingerprint, owner, label) = (
      now_ms, item.ttl_ms, now_ms + item.keep_ms, now_ms + item.lease_ms, item.version,
      item.id, item.detail, item.owner, substring(bytes FROM item.start + 1 FOR item.size))
    WHERE id = item.id;
  ELSIF item.action IN ('renew', 'take') THEN
    UPDATE "released"."idempotency_keys" SET owner = item.detail WHERE id = item.id AND item.action = 'take';
    INSERT INTO "released"."idempotency_keys_renewals" VALUES (item.id, now_ms + item.lease_ms)
    ON CONFLICT (id) DO UPDATE SET lease_ends_at = excluded.lease_ends_at;
  ELSIF item.size IS NULL THEN
    DELETE FROM "released"."idempotency_keys" WHERE id = item.id;
  ELSIF item.action = 'replace' THEN
    UPDATE "released"."idempotency_keys" SET owner = item.detail, result = substring(bytes FROM item.start + 1 FOR item.size) WHERE id = item.id;
  ELSE
    UPDATE "released"."idempotency_keys" r
    SET owner = coalesce(item.detail, item.owner), result = substring(bytes FROM item.start + 1 FOR item.size), label = NULL,
      expires_at = r.ttl_ms + CASE WHEN now_ms < r.claimed_at + r.ttl_ms THEN r.claimed_at ELSE now_ms END
    WHERE r.id = item.id;
  END IF;
  RETURN 'yes';
END $$;

-- A claim that answers 'busy' rather than wait for another session's uncommitted claim. It costs a
-- subtransaction, so it is sent only after a batch has met a lock.
CREATE FUNCTION "released"."idempotency_keys_try_claim"(item "released"."idempotency_keys_item", bytes bytea) RETURNS text
LANGUAGE plpgsql SET lock_timeout = '1ms' AS $$
DECLARE
  now_ms bigint := floor(date_part('epoch', clock_timestamp()) * 1000);
BEGIN
  IF NOT EXISTS (SELECT FROM "released"."idempotency_keys" WHERE id = item.id) THEN
      INSERT INTO "released"."idempotency_keys" (claimed_at, ttl_ms, expires_at, lease_ends_at, version, id, fingerprint, owner, label)
      VALUES (now_ms, item.ttl_ms, now_ms + item.keep_ms, now_ms + item.lease_ms, item.version,
      item.id, item.detail, item.owner, substring(bytes FROM item.start + 1 FOR item.size))
      ON CONFLICT DO NOTHING;
    END IF;
  item.action := 'claim';
  RETURN "released"."idempotency_keys_step"(item, bytes);
EXCEPTION WHEN lock_not_available THEN
  RETURN 'busy';
END $$;

-- Up to item.size lapsed records after (item.detail, item.id), each after its own such pair.
CREATE FUNCTION "released"."idempotency_keys_list"(item "released"."idempotency_keys_item") RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  now_ms bigint := floor(date_part('epoch', clock_timestamp()) * 1000);
  after_ms bigint := greatest(item.detail::bigint, now_ms);
BEGIN
  RETURN array_to_string(ARRAY(
    SELECT r.expires_at || '.' || r.id || ' ' || concat_ws(',', CASE WHEN r.result IS NOT NULL THEN 'finished' WHEN false THEN 'held' ELSE 'lapsed' END,
        r.version, r.fingerprint, r.owner, greatest(now_ms - r.claimed_at, 0), encode(coalesce(r.result, r.label), 'base64'))
    FROM "released"."idempotency_keys" r
    WHERE r.result IS NULL AND (r.expires_at, r.id) > (after_ms, item.id) AND r.expires_at > now_ms
      AND coalesce((SELECT l.lease_ends_at FROM "released"."idempotency_keys_renewals" l WHERE l.id = r.id), r.lease_ends_at) <= now_ms
    ORDER BY r.expires_at, r.id LIMIT item.size), '|');
END $$;

-- Deletes up to item.size expired records. Answers how many, and the item.detail with which the
-- next call skips the index entries that this one has left behind.
CREATE FUNCTION "released"."idempotency_keys_sweep"(item "released"."idempotency_keys_item") RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  now_ms bigint := floor(date_part('epoch', clock_timestamp()) * 1000);
  ids text[];
  deleted integer;
  reached bigint := item.detail;
BEGIN
  ids := ARRAY(
    SELECT r.id FROM "released"."idempotency_keys" r
    WHERE r.result IS NULL AND r.expires_at <= now_ms AND coalesce((SELECT l.lease_ends_at FROM "released"."idempotency_keys_renewals" l WHERE l.id = r.id), r.lease_ends_at) <= now_ms
    ORDER BY r.expires_at LIMIT item.size FOR UPDATE SKIP LOCKED);
  -- Checked again, to see a renewal that came before the lock.
  DELETE FROM "released"."idempotency_keys" r WHERE r.id = ANY (ids) AND coalesce((SELECT l.lease_ends_at FROM "released"."idempotency_keys_renewals" l WHERE l.id = r.id), r.lease_ends_at) <= now_ms;
  GET DIAGNOSTICS deleted = ROW_COUNT;

  WITH gone AS (
    DELETE FROM "released"."idempotency_keys" WHERE id = ANY (ARRAY(
      SELECT id FROM "released"."idempotency_keys"
      WHERE result IS NOT NULL AND expires_at BETWEEN reached AND now_ms
      ORDER BY expires_at LIMIT item.size - deleted FOR UPDATE SKIP LOCKED))
    RETURNING expires_at)
  SELECT deleted + count(*), coalesce(max(expires_at), reached) INTO deleted, reached FROM gone;
  RETURN deleted || ',' || reached;
END $$;

-- Answers each item, in order. Claims and finishes first try one statement for all. Of several items
-- only that insert can wait for another session, and it goes in order of id, so none deadlock.
-- OFFSET 0 keeps each lookup on the primary key.
CREATE FUNCTION "released"."idempotency_keys_apply"(claims "released"."idempotency_keys_item"[], finishes "released"."idempotency_keys_item"[], others "released"."idempotency_keys_item"[], bytes bytea)
RETURNS text LANGUAGE plpgsql SET lock_timeout = '250ms' SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_hashjoin = off SET enable_mergejoin = off AS $$
DECLARE
  now_ms bigint := floor(date_part('epoch', clock_timestamp()) * 1000);
  item "released"."idempotency_keys_item";
  claimed integer := 0;
  finished integer := 0;
  answers text[] := '{}';
  answer text;
  room integer := 16 * 1024 * 1024;
BEGIN
  -- A lone call takes a plainer statement, which costs much less to start.
  IF cardinality(claims) + cardinality(finishes) = 1 AND cardinality(others) = 0 THEN
    item := coalesce(claims[1], finishes[1]);
    IF item.action = 'finish' THEN
      -- Only an unfinished record has a label. Asking for no result could pick the wrong index.
      UPDATE "released"."idempotency_keys" r SET result = bytes, label = NULL,
      expires_at = r.ttl_ms + CASE WHEN now_ms < r.claimed_at + r.ttl_ms THEN r.claimed_at ELSE now_ms END
      WHERE r.id = item.id AND r.owner = item.owner AND r.label IS NOT NULL AND now_ms < r.expires_at;
    ELSE
      IF NOT EXISTS (SELECT FROM "released"."idempotency_keys" WHERE id = item.id) THEN
      INSERT INTO "released"."idempotency_keys" (claimed_at, ttl_ms, expires_at, lease_ends_at, version, id, fingerprint, owner, label)
      VALUES (now_ms, item.ttl_ms, now_ms + item.keep_ms, now_ms + item.lease_ms, item.version,
      item.id, item.detail, item.owner, substring(bytes FROM item.start + 1 FOR item.size))
      ON CONFLICT DO NOTHING;
    END IF;
    END IF;
    RETURN CASE WHEN FOUND THEN 'yes' ELSE "released"."idempotency_keys_step"(item, bytes) END;
  END IF;

  IF cardinality(claims) > 0 THEN
    INSERT INTO "released"."idempotency_keys" (claimed_at, ttl_ms, expires_at, lease_ends_at, version, id, fingerprint, owner, label)
    SELECT now_ms, c.ttl_ms, now_ms + c.keep_ms, now_ms + c.lease_ms, c.version,
      c.id, c.detail, c.owner, substring(bytes FROM c.start + 1 FOR c.size)
    FROM unnest(claims) c
    WHERE NOT EXISTS (SELECT FROM "released"."idempotency_keys" r WHERE r.id = c.id OFFSET 0)
    ORDER BY c.id ON CONFLICT (id) DO NOTHING;
    GET DIAGNOSTICS claimed = ROW_COUNT;
  END IF;
  IF cardinality(finishes) > 0 THEN
    UPDATE "released"."idempotency_keys" r SET result = substring(bytes FROM f.start + 1 FOR f.size), label = NULL,
      expires_at = r.ttl_ms + CASE WHEN now_ms < r.claimed_at + r.ttl_ms THEN r.claimed_at ELSE now_ms END
    FROM unnest(finishes) f, LATERAL (
      SELECT ctid, owner, expires_at, result IS NULL AS unfinished FROM "released"."idempotency_keys"
      WHERE id = f.id OFFSET 0 FOR UPDATE SKIP LOCKED) mine
    WHERE r.ctid = mine.ctid AND mine.owner = f.owner AND mine.unfinished AND now_ms < mine.expires_at;
    GET DIAGNOSTICS finished = ROW_COUNT;
  END IF;

  -- Where some were left over, all go one by one: those that are done count as repeats.
  FOREACH item IN ARRAY claims || finishes || others LOOP
    IF (item.action = 'claim' AND claimed = cardinality(claims))
      OR (item.action = 'finish' AND finished = cardinality(finishes)) THEN
      answer := 'yes';
    ELSIF room < 0 THEN
      answer := 'busy';
    ELSIF item.action = 'try_claim' THEN
      answer := "released"."idempotency_keys_try_claim"(item, bytes);
    ELSIF item.action = 'list' THEN
      answer := "released"."idempotency_keys_list"(item);
    ELSIF item.action = 'sweep' THEN
      answer := "released"."idempotency_keys_sweep"(item);
    ELSIF item.action = 'outcome' THEN
      answer := txid_status(item.id::bigint);
    ELSE
      answer := "released"."idempotency_keys_step"(item, bytes);
    END IF;
    room := room - octet_length(answer);
    answers := array_append(answers, answer);
  END LOOP;
  RETURN array_to_string(answers, ';', '');
END $$;

-- A procedure, because only that can change the isolation level without another round trip.
CREATE PROCEDURE "released"."idempotency_keys_batch"(
  claims "released"."idempotency_keys_item"[], finishes "released"."idempotency_keys_item"[], others "released"."idempotency_keys_item"[], bytes bytea, INOUT answers text)
LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  END IF;
  IF current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', 'on', true);
  END IF;
  answers := "released"."idempotency_keys_apply"(claims, finishes, others, bytes);
END $$;

-- The query of a cursor WITH HOLD, which PostgreSQL runs at COMMIT unless the save has closed it.
CREATE FUNCTION "released"."idempotency_keys_guard"() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  RAISE invalid_transaction_termination USING MESSAGE =
    'attempt.tx is committed by IdempotencyModule, together with the reply. Use a savepoint to nest.';
END $$;

-- Finishes a record inside its owner's transaction. Answers that transaction's id, or NULL.
CREATE FUNCTION "released"."idempotency_keys_save"(record_id text, token text, bytes bytea, commit_within_ms text)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  now_ms bigint := floor(date_part('epoch', clock_timestamp()) * 1000);
  guard refcursor := 'idempotency_guard';
  saved boolean;
BEGIN
  BEGIN
    -- An upsert finds the row without a predicate lock. Those that an UPDATE takes cover whole
    -- index pages, and make SERIALIZABLE transactions on unrelated keys fail each other.
    INSERT INTO "released"."idempotency_keys" AS r (claimed_at, ttl_ms, expires_at, lease_ends_at, version, id, fingerprint, owner, label)
    VALUES (0, 0, 0, 0, 0, record_id, '', '', NULL)
    ON CONFLICT (id) DO UPDATE SET result = bytes, label = NULL,
      expires_at = r.ttl_ms + CASE WHEN now_ms < r.claimed_at + r.ttl_ms THEN r.claimed_at ELSE now_ms END
    WHERE r.owner = token AND r.result IS NULL
    RETURNING r.owner = token INTO saved;
    -- Undoes the insert or the lock.
    IF saved IS NOT TRUE THEN RAISE no_data_found; END IF;
  EXCEPTION WHEN no_data_found THEN
    saved := false;
  END;
  -- Fails if the work rolled the transaction back.
  CLOSE guard;
  IF NOT saved THEN RETURN NULL; END IF;
  -- The row stays locked until the commit, so the server ends an owner that stalls before it.
  PERFORM set_config('idle_in_transaction_session_timeout', commit_within_ms, true);
  IF current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', 'on', true);
  END IF;
  RETURN txid_current();
END $$;

UPDATE "released"."idempotency_keys_version" SET version = 1;
END IF;
END $migrations$;
