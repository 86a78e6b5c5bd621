import { FULL_PAGE_BYTES } from '../shared/page-size.js';
import { createJoinParts, fitsInRow, grownLabel, hasParts, insertPart } from './label-parts.js';
import { PARTS_MARK, wholeLabel } from './label-parts.js';
import { literal, type Names } from './names.js';

/** Goes up with every release that changes a routine. Callers of earlier revisions must still be served. */
export const REVISION = 2;

/** What `createRoutines` makes, with a name once for each of its forms. */
export const ROUTINES = [
  'join_parts',
  'step',
  'try_claim',
  'list',
  'sweep',
  'is_large',
  'apply',
  'batch',
  'single',
  'guard',
  'open',
  'save',
  'save',
  'append',
  'revision',
];

/** Once a batch's answers are longer, it answers 'busy' in place of any further large one. */
export const ANSWER_ROOM_BYTES = 16 * 1024 * 1024;
const SMALL_RECORD_BYTES = 32 * 1024;

const CLOCK = `floor(date_part('epoch', clock_timestamp()) * 1000)`;
const COLUMNS = `claimed_at, ttl_ms, expires_at, lease_ends_at, version, id, fingerprint, owner, label`;

/**
 * A commit that a crash can undo would let the work run again. Only a warning tells that the wait
 * for a standby was cancelled.
 */
const COMMIT_DURABLY = `IF current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', 'on', true);
  END IF;
  IF current_setting('client_min_messages') = 'error' THEN
    PERFORM set_config('client_min_messages', 'warning', true);
  END IF;`;

/**
 * Only a procedure can change the isolation level without another round trip. The COMMIT fails in a
 * transaction that the app has left open, whose rollback would undo a claim that has been granted.
 */
const BEGIN_OWN_TRANSACTION = `COMMIT;
  SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  ${COMMIT_DURABLY}`;

/** Long enough for another replica to commit its claim on the same key. */
const CLAIM_WAIT = `'250ms'`;
/** Long enough for a renewal of the same record to commit. */
const WRITE_WAIT = `'25ms'`;

/** Plans are kept for the session, so one made while the table was small must suit a large one. */
const INDEXED_PLANS = `SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off`;

/**
 * What else changes when the record `r` gets its result. `restartTtl` is an SQL condition, and
 * `label` what is left of the label.
 */
const finishing = (
  restartTtl = 'false',
  label = 'NULL',
): string => `label = ${label}, expires_at = r.ttl_ms +
      CASE WHEN ${restartTtl} OR now_ms >= r.claimed_at + r.ttl_ms THEN now_ms ELSE r.claimed_at END`;

const bytesOf = (item: string): string =>
  `substring(bytes FROM ${item}.start + 1 FOR ${item}.size)`;

/** What changes when the record `r` takes the append `item`, which leaves `label`. */
const handingOver = (item: string, label: string): string =>
  `owner = ${item}.detail, lease_ends_at = now_ms + ${item}.lease_ms, label = ${label}`;

/**
 * Whether `item` comes from the owner of `row`, and needs nothing but an update of it. Only an
 * unfinished record has a label without parts. Asking for no result could pick the wrong index.
 */
const isPlainWrite = (item: string, row: string): string =>
  `${row}.owner = ${item}.owner AND NOT ${hasParts(row)} AND now_ms < ${row}.expires_at`;

const recordFor = (item: string): string => `now_ms, ${item}.ttl_ms, now_ms + ${item}.keep_ms,
      now_ms + ${item}.lease_ms, ${item}.version, ${item}.id, ${item}.detail, ${item}.owner, ${bytesOf(item)}`;

/** The record in `seen`. Callers of revision 1 read the first six fields. */
const DESCRIBE_SEEN = `concat_ws(',',
        CASE WHEN seen.result IS NOT NULL THEN 'finished' WHEN now_ms < seen.held_until THEN 'held' ELSE 'lapsed' END,
        seen.version, seen.fingerprint, seen.owner, greatest(now_ms - seen.claimed_at, 0),
        encode(coalesce(seen.result, seen.label), 'base64'),
        CASE WHEN seen.result IS NULL THEN greatest(now_ms - seen.held_until, 0) END)`;

/**
 * Makes `changes` to the unfinished record `record_id` if `token` owns it, or raises no_data_found.
 * An upsert takes no predicate lock beyond that row. Those that an UPDATE takes cover whole index
 * pages, and make SERIALIZABLE transactions on unrelated keys fail each other.
 */
const updateOwned = (names: Names, changes: string): string => `
    INSERT INTO ${names.records} AS r (${COLUMNS})
    VALUES (0, 0, 0, 0, 0, record_id, '', '', NULL)
    ON CONFLICT (id) DO UPDATE SET ${changes}
    WHERE r.owner = token AND r.result IS NULL
    RETURNING r.id, r.owner, r.claimed_at, r.label INTO STRICT written;
    IF written.owner = '' THEN RAISE no_data_found; END IF;`;

/** The body of a routine that makes a transaction's one write. Answers the transaction's id, or NULL. */
const savingInTransaction = (write: string): string => `
DECLARE
  now_ms bigint := ${CLOCK};
  guard refcursor := 'idempotency_guard';
  written record;
BEGIN
  -- Fails if the work rolled the transaction back, or if this is its second write.
  CLOSE guard;
  BEGIN ${write}
  EXCEPTION WHEN no_data_found THEN
    -- The insert or the lock is undone.
    RETURN NULL;
  END;
  -- The row stays locked until the commit, so the server ends an owner that stalls before it.
  PERFORM set_config('idle_in_transaction_session_timeout', commit_within_ms, true);
  ${COMMIT_DURABLY}
  RETURN txid_current();
END`;

/** Routines keep their plans behind PgBouncer, where prepared statements are lost. */
export function createRoutines(names: Names): string {
  const { records } = names;
  const [itemType, renewals] = [names.of('item'), names.of('renewals')];
  const parts = names.of('label_parts');
  const [step, guard, save] = [names.of('step'), names.of('guard'), names.of('save')];
  const leaseEnd = `coalesce((SELECT l.lease_ends_at FROM ${renewals} l WHERE l.id = r.id), r.lease_ends_at)`;
  // Looks first, because ON CONFLICT would wait for an owner who is about to commit.
  // FOUND then tells whether it has inserted.
  const insertUnlessPresent = `PERFORM FROM ${records} WHERE id = item.id;
    IF FOUND THEN
      FOUND := false;
    ELSE
      INSERT INTO ${records} (${COLUMNS}) VALUES (${recordFor('item')}) ON CONFLICT DO NOTHING;
    END IF;`;
  // A DELETE would take predicate locks, so the mark stays, and the parts go when the row does.
  const markOnly = `CASE WHEN ${hasParts('r')} THEN ${PARTS_MARK} END`;
  const finishOwned = updateOwned(names, `result = bytes, ${finishing('restart_ttl', markOnly)}`);
  const appendOwned =
    updateOwned(names, `owner = new_owner, label = ${grownLabel('r', 'bytes')}`) +
    insertPart(names, 'written', 'bytes');
  // The first commit may not have reached the standby, and only a commit that writes waits for that.
  const confirmRepeat = `
        IF txid_current_if_assigned() IS NOT NULL THEN RETURN 'yes'; END IF;
        PERFORM FROM ${records} WHERE id = item.id FOR KEY SHARE SKIP LOCKED;
        RETURN CASE WHEN FOUND THEN 'yes' ELSE 'busy' END;
     `;
  // For an UPDATE of `r` by each of `items`, named `w`. OFFSET 0 keeps the lookup on the primary key.
  const fromUnlocked = (items: string): string => `FROM unnest(${items}) w, LATERAL (
      SELECT ctid FROM ${records} WHERE id = w.id OFFSET 0 FOR UPDATE SKIP LOCKED) mine
    WHERE r.ctid = mine.ctid AND ${isPlainWrite('w', 'r')}`;
  // A statement of its own after the row's update, to see a renewal that came just before that.
  const dropRenewal = `DELETE FROM ${renewals} WHERE id = item.id;`;
  const deletePartsOfGone = `DELETE FROM ${parts} WHERE id = ANY (ARRAY(SELECT id FROM gone WHERE has_parts))`;

  return `${createJoinParts(names)}

-- One call on one record. It locks the row only to write, and answers 'busy' rather than wait.
CREATE OR REPLACE FUNCTION ${step}(item ${itemType}, bytes bytea) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
  new_owner text := item.detail;
  seen record;
  added bytea;
  now_ms bigint;
  live boolean;
  locked boolean := false;
BEGIN
  LOOP
    SELECT r.*, ${leaseEnd} AS held_until
    INTO seen FROM ${records} r WHERE r.id = item.id;
    now_ms := ${CLOCK};
    live := FOUND AND (now_ms < seen.expires_at OR (seen.result IS NULL AND now_ms < seen.held_until));

    IF item.action IN ('claim', 'read') AND live THEN
      IF item.action = 'claim' AND seen.owner = item.owner THEN ${confirmRepeat} END IF;
      IF seen.result IS NULL AND ${hasParts('seen')} THEN
        SELECT CASE WHEN r.result IS NULL THEN ${wholeLabel(names, 'r')} END INTO seen.label
        FROM ${records} r WHERE r.id = item.id AND r.owner = seen.owner;
        -- The record has changed since it was read, and its parts may have too.
        CONTINUE WHEN seen.label IS NULL;
      END IF;
      RETURN ${DESCRIBE_SEEN};
    ELSIF item.action <> 'claim' THEN
      IF NOT live THEN RETURN 'no'; END IF;
      -- The repeat of a hand-over that has happened.
      IF seen.owner = new_owner THEN ${confirmRepeat} END IF;
      IF seen.owner <> item.owner THEN RETURN 'no'; END IF;
      IF item.action IN ('finish', 'finish_anew') AND seen.result IS NOT NULL THEN ${confirmRepeat} END IF;
      IF (seen.result IS NOT NULL) <> (item.action = 'replace') THEN RETURN 'no'; END IF;
      IF item.action IN ('take', 'resolve') AND now_ms < seen.held_until THEN RETURN 'no'; END IF;
    END IF;

    EXIT WHEN locked;
    PERFORM FROM ${records} WHERE id = item.id FOR UPDATE SKIP LOCKED;
    locked := FOUND;
    -- A duplicate must not wait for the owner's commit.
    IF NOT locked THEN RETURN CASE item.action WHEN 'take' THEN 'no' ELSE 'busy' END; END IF;
  END LOOP;

  IF ${hasParts('seen')} AND item.action NOT IN ('renew', 'take', 'append') THEN
    DELETE FROM ${parts} WHERE id = item.id;
  END IF;

  IF item.action = 'claim' THEN
    ${dropRenewal}
    UPDATE ${records} SET result = NULL, (${COLUMNS}) = (${recordFor('item')}) WHERE id = item.id;
  ELSIF item.action IN ('take', 'append') THEN
    added := coalesce(${bytesOf('item')}, '');
    UPDATE ${records} r SET ${handingOver('item', grownLabel('r', 'added'))}
    WHERE r.id = item.id RETURNING r.label INTO seen.label; ${insertPart(names, 'seen', 'added')}
    ${dropRenewal}
  ELSIF item.action = 'renew' THEN
    INSERT INTO ${renewals} VALUES (item.id, now_ms + item.lease_ms)
    ON CONFLICT (id) DO UPDATE SET lease_ends_at = excluded.lease_ends_at;
  ELSIF item.size IS NULL THEN
    DELETE FROM ${records} WHERE id = item.id;
  ELSIF item.action = 'replace' THEN
    -- A caller of revision 1 sends no TTL.
    UPDATE ${records} SET owner = new_owner, result = ${bytesOf('item')}, label = NULL,
      expires_at = greatest(now_ms + item.ttl_ms, expires_at)
    WHERE id = item.id;
  ELSE
    UPDATE ${records} r
    SET owner = coalesce(new_owner, item.owner), result = ${bytesOf('item')},
      ${finishing("item.action <> 'finish'")}
    WHERE r.id = item.id;
  END IF;
  RETURN 'yes';
END $$;

-- A claim that answers 'busy' rather than wait for another session's uncommitted claim. It costs a
-- subtransaction, so it is sent only after a batch has met a lock.
CREATE OR REPLACE FUNCTION ${names.of('try_claim')}(item ${itemType}, bytes bytea) RETURNS text
LANGUAGE plpgsql SET lock_timeout = '1ms' AS $$
DECLARE
  now_ms bigint := ${CLOCK};
BEGIN
  ${insertUnlessPresent}
  item.action := 'claim';
  RETURN ${step}(item, bytes);
EXCEPTION WHEN lock_not_available THEN
  RETURN 'busy';
END $$;

-- Up to item.size lapsed records after the cursor (after_ms, item.id), each behind its own cursor.
-- A 'page' also ends once it is full. Callers of revision 1 would take that for the end of the list.
-- STABLE, so that all of it is read at one moment.
CREATE OR REPLACE FUNCTION ${names.of('list')}(item ${itemType}) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
  now_ms bigint := ${CLOCK};
  after_ms bigint := greatest(item.detail::bigint, now_ms);
  seen record;
  label_bytes bigint := 0;
  listed text[] := '{}';
BEGIN
  FOR seen IN
    SELECT r.*, ${leaseEnd} AS held_until FROM ${records} r
    WHERE r.result IS NULL AND (r.expires_at, r.id) > (after_ms, item.id) AND r.expires_at > now_ms
      AND ${leaseEnd} <= now_ms
    ORDER BY r.expires_at, r.id LIMIT item.size
  LOOP
    seen.label := ${wholeLabel(names, 'seen')};
    listed := array_append(listed, seen.expires_at || '.' || seen.id || ' ' || ${DESCRIBE_SEEN});
    label_bytes := label_bytes + octet_length(seen.label);
    EXIT WHEN item.action = 'page' AND label_bytes >= ${FULL_PAGE_BYTES};
  END LOOP;
  RETURN array_to_string(listed, '|');
END $$;

-- Deletes up to item.size expired records. Answers how many, and the time reached, with which the
-- next call skips the index entries that this one has left behind.
CREATE OR REPLACE FUNCTION ${names.of('sweep')}(item ${itemType}) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  now_ms bigint := ${CLOCK};
  ids text[];
  deleted integer;
  reached_ms bigint := item.detail;
BEGIN
  ids := ARRAY(
    SELECT r.id FROM ${records} r
    WHERE r.result IS NULL AND r.expires_at <= now_ms AND ${leaseEnd} <= now_ms
    ORDER BY r.expires_at LIMIT item.size FOR UPDATE SKIP LOCKED);
  -- Checked again, to see a renewal that came before the lock.
  WITH gone AS (
    DELETE FROM ${records} r WHERE r.id = ANY (ids) AND ${leaseEnd} <= now_ms
    RETURNING id, ${hasParts('r')} AS has_parts),
  parts_gone AS (${deletePartsOfGone})
  SELECT count(*) INTO deleted FROM gone;

  WITH gone AS (
    DELETE FROM ${records} r WHERE id = ANY (ARRAY(
      SELECT id FROM ${records}
      WHERE result IS NOT NULL AND expires_at BETWEEN reached_ms AND now_ms
      ORDER BY expires_at LIMIT item.size - deleted FOR UPDATE SKIP LOCKED))
    RETURNING id, expires_at, ${hasParts('r')} AS has_parts),
  parts_gone AS (${deletePartsOfGone})
  SELECT deleted + count(*), coalesce(max(expires_at), reached_ms) INTO deleted, reached_ms FROM gone;
  RETURN deleted || ',' || reached_ms;
END $$;

-- Reads no result, because PostgreSQL keeps its length in the row.
CREATE OR REPLACE FUNCTION ${names.of('is_large')}(record_id text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  RETURN EXISTS (SELECT FROM ${records} r WHERE r.id = record_id COLLATE "C"
    AND (octet_length(coalesce(r.result, r.label)) > ${SMALL_RECORD_BYTES} OR ${hasParts('r')}));
END $$;

-- Answers each item, in order. Claims, finishes and appends first try one statement for all. Only
-- the insert can wait for another session, and it goes in order of id, so none deadlock.
-- OFFSET 0 keeps each lookup on the primary key.
CREATE OR REPLACE FUNCTION ${names.of('apply')}(claims ${itemType}[], finishes ${itemType}[], others ${itemType}[], bytes bytea)
RETURNS text LANGUAGE plpgsql SET lock_timeout = ${CLAIM_WAIT} ${INDEXED_PLANS} AS $$
DECLARE
  now_ms bigint := ${CLOCK};
  item ${itemType};
  claimed integer := 0;
  finished integer := 0;
  appended text[] := '{}';
  answers text[] := '{}';
  answer text;
  room integer := ${ANSWER_ROOM_BYTES};
BEGIN
  IF cardinality(claims) > 0 THEN
    INSERT INTO ${records} (${COLUMNS})
    SELECT ${recordFor('c')}
    FROM unnest(claims) c
    WHERE NOT EXISTS (SELECT FROM ${records} r WHERE r.id = c.id OFFSET 0)
    ORDER BY c.id ON CONFLICT (id) DO NOTHING;
    GET DIAGNOSTICS claimed = ROW_COUNT;
  END IF;
  IF cardinality(finishes) > 0 THEN
    UPDATE ${records} r SET result = ${bytesOf('w')}, ${finishing()}
    ${fromUnlocked('finishes')};
    GET DIAGNOSTICS finished = ROW_COUNT;
  END IF;
  -- Callers put their appends first.
  IF others[1].action = 'append' THEN
    WITH done AS (
      UPDATE ${records} r SET ${handingOver('w', `r.label || ${bytesOf('w')}`)}
      ${fromUnlocked('others')} AND w.action = 'append' AND ${fitsInRow('r', 'w.size')}
      RETURNING r.id)
    SELECT ARRAY(TABLE done) INTO appended;
    DELETE FROM ${renewals} WHERE id = ANY (appended);
  END IF;
  IF claimed + finished + cardinality(appended) = cardinality(claims) + cardinality(finishes) + cardinality(others) THEN
    RETURN 'yes' || repeat(';yes', claimed + finished + cardinality(appended) - 1);
  END IF;

  -- Where some were left over, all go one by one: those that are done count as repeats.
  FOREACH item IN ARRAY claims || finishes || others LOOP
    answer := CASE
      WHEN item.action = 'claim' AND claimed = cardinality(claims) THEN 'yes'
      WHEN item.action = 'finish' AND finished = cardinality(finishes) THEN 'yes'
      WHEN room < 0 AND item.action IN ('list', 'page') THEN 'busy'
      WHEN room < 0 AND item.action IN ('claim', 'try_claim', 'read') AND ${names.of('is_large')}(item.id) THEN 'busy'
      WHEN item.action = 'try_claim' THEN ${names.of('try_claim')}(item, bytes)
      WHEN item.action IN ('list', 'page') THEN ${names.of('list')}(item)
      WHEN item.action = 'sweep' THEN ${names.of('sweep')}(item)
      WHEN item.action = 'outcome' THEN txid_status(item.id::bigint)
      ELSE ${step}(item, bytes)
    END;
    room := room - octet_length(answer);
    answers := array_append(answers, answer);
  END LOOP;
  RETURN array_to_string(answers, ';', '');
END $$;

CREATE OR REPLACE PROCEDURE ${names.of('batch')}(
  claims ${itemType}[], finishes ${itemType}[], others ${itemType}[], bytes bytea, INOUT answers text)
LANGUAGE plpgsql AS $$
BEGIN
  ${BEGIN_OWN_TRANSACTION}
  answers := ${names.of('apply')}(claims, finishes, others, bytes);
END $$;

-- One claim, finish or append, by statements that cost much less to start than a batch's. They can
-- wait for a lock, so a caller who has met one sends a batch.
CREATE OR REPLACE PROCEDURE ${names.of('single')}(item ${itemType}, bytes bytea, INOUT answers text)
LANGUAGE plpgsql AS $$
DECLARE
  now_ms bigint := ${CLOCK};
  settings text;
BEGIN
  ${BEGIN_OWN_TRANSACTION}
  -- A procedure with a SET clause could not commit.
  settings := set_config('enable_seqscan', 'off', true) ||
    set_config('lock_timeout', CASE item.action WHEN 'claim' THEN ${CLAIM_WAIT} ELSE ${WRITE_WAIT} END, true);
  IF item.action = 'claim' THEN
    ${insertUnlessPresent}
  ELSIF item.action = 'finish' THEN
    UPDATE ${records} r SET result = bytes, ${finishing()}
    WHERE r.id = item.id AND ${isPlainWrite('item', 'r')};
  ELSE
    UPDATE ${records} r SET ${handingOver('item', 'r.label || bytes')}
    WHERE r.id = item.id AND ${isPlainWrite('item', 'r')} AND ${fitsInRow('r', 'item.size')};
    IF FOUND THEN
      ${dropRenewal}
      answers := 'yes';
      RETURN;
    END IF;
  END IF;
  IF FOUND THEN answers := 'yes'; ELSE answers := ${step}(item, bytes); END IF;
END $$;

-- The query of a cursor WITH HOLD, which PostgreSQL runs at COMMIT unless the save has closed it.
CREATE OR REPLACE FUNCTION ${guard}() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  RAISE invalid_transaction_termination USING MESSAGE =
    'attempt.tx is committed by IdempotencyModule, together with the reply. Use a savepoint to nest.';
END $$;

-- Makes a COMMIT fail until the save. Answers the transaction's id.
CREATE OR REPLACE FUNCTION ${names.of('open')}() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE ${literal(`DECLARE idempotency_guard CURSOR WITH HOLD FOR SELECT ${guard}()`)};
  RETURN txid_current();
END $$;

-- Finishes a record inside its owner's transaction.
CREATE OR REPLACE FUNCTION ${save}(
  record_id text, token text, bytes bytea, commit_within_ms text, restart_ttl boolean)
RETURNS text LANGUAGE plpgsql AS $$ ${savingInTransaction(finishOwned)} $$;

-- Adds to a label and hands the record over, inside its owner's transaction.
CREATE OR REPLACE FUNCTION ${names.of('append')}(
  record_id text, token text, bytes bytea, commit_within_ms text, new_owner text)
RETURNS text LANGUAGE plpgsql AS $$ ${savingInTransaction(appendOwned)} $$;

-- For callers of revision 1.
CREATE OR REPLACE FUNCTION ${save}(record_id text, token text, bytes bytea, commit_within_ms text)
RETURNS text LANGUAGE sql AS $$ SELECT ${save}($1, $2, $3, $4, false) $$;

CREATE OR REPLACE FUNCTION ${names.of('revision')}() RETURNS integer LANGUAGE sql AS 'SELECT ${REVISION}';`;
}
