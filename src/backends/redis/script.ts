import { hash } from 'node:crypto';
import { FORMAT_VERSION } from '../../core/backend.js';
import { headBytes, TIME_BYTES } from './record-layout.js';

/** Lua copies and hashes each string that it touches, so longer results go around it. */
export const INLINE_BYTES = 128 * 1024;
/** A peek gives this much of a record. A page of the list takes up to a thousand peeks at once. */
export const PEEK_BYTES = 8 * 1024;
/**
 * For this long after a script has found its master without replicas, the next ones do not look
 * again. So a busy server runs INFO in hardly any of them.
 */
const ALONE_MS = 10;
/** From this many new entries, it pays to have Redis keep the index as a skip list. */
const MANY_ENTRIES = 24;
/** No head and times of a record go past this byte: an owner's length fits in one. */
const HEAD_END = headBytes(255) + 4 * TIME_BYTES;

/**
 * Runs the commands that `encodeCommands` packed into ARGV[1]; command n is about KEYS[n], and the
 * last key is the batch's index. Answers with the server's time, then for each command a number, a
 * string, or a list that holds an error message. `record-layout.ts` shows the bytes of a record.
 *
 * If a record got a new owner, one more answer may follow: 0 from a master without online replicas,
 * or else the name of a key and the text of INFO. The input begins with the time of the last 0.
 *
 * An index is a sorted set of `keepUntil` and id, for unfinished records. Past `keepUntil` a record
 * ends with its lease and cannot lapse, so its entry can simply go. A batch adds its first entry at
 * once, which shows that the server takes it, and all others in one ZADD. It removes them likewise.
 *
 * A full server refuses a script's first write if that needs memory, and allows every write after
 * one that does not. So claims come first in a batch and are refused, and all else starts with a
 * ZREM or PEXPIREAT and goes through: that work has already run.
 */
export const SCRIPT = `
local call, pack, read = redis.call, struct.pack, struct.unpack
local byte, sub, max = string.byte, string.sub, math.max
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local input, index, indexExpiresAt = ARGV[1], KEYS[#KEYS], 0
local toAdd, toRemove, lastWasFresh, hasNewOwner, printedTime, printed
-- The keys of the current command, and the record that load() found.
local key, format1Index, staged, record, version, state, holder, timesAt

-- Redis is slow to print a number, and neighbours in a batch mostly need the same one.
local function text(time)
  if time ~= printedTime then printedTime, printed = time, string.format('%.0f', time) end
  return printed
end

-- Cuts the record after lastByte. A record of a newer format has no state and no holder.
local function load(lastByte)
  record, state, holder = call('GETRANGE', key, '0', lastByte), nil, nil
  if record == '' then return end
  version = byte(record)
  if version > ${FORMAT_VERSION} then return end
  state, holder, timesAt = sub(record, 2, 2), read('Bc0', record, 46)
  if state ~= 'F' and state ~= 'U' then error('The key holds no idempotency record.') end
end

-- The record with all of its label, or 0. A long result stays cut.
local function fetch()
  load('${INLINE_BYTES}')
  if record == '' then return 0 end
  return state == 'U' and #record > ${INLINE_BYTES} and call('GET', key) or record
end

-- Makes the index live as long as its last entry, and drops some entries that have expired.
local function keepIndexUntil(time)
  indexExpiresAt = time
  if call('PEXPIREAT', index, text(time), 'NX') == 1 then return end
  call('PEXPIREAT', index, text(time), 'GT')
  local stale = call('ZLEXCOUNT', index, '-', '(' .. pack('>d', now))
  if stale > 0 then call('ZREMRANGEBYRANK', index, 0, math.min(stale, 100) - 1) end
end

local function addToIndex(keepUntil)
  local entry = pack('>d', keepUntil) .. sub(key, -43)
  if toAdd then
    local count = #toAdd
    toAdd[count + 1], toAdd[count + 2] = '0', entry
  else
    call('ZADD', index, '0', entry)
    toAdd = {}
  end
  if keepUntil > indexExpiresAt then keepIndexUntil(keepUntil) end
end

local function removeFromIndex()
  local entry = sub(record, timesAt, timesAt + 7) .. sub(key, -43)
  if version == 1 then
    call('ZREM', format1Index, entry)
  elseif toRemove then
    toRemove[#toRemove + 1] = entry
  else
    call('ZREM', index, entry)
    toRemove = {}
  end
end

-- 'identity' is the fingerprint, the owner's length and the owner.
local function save(identity, result, expiresAt)
  if staged and call('EXISTS', staged) == 0 then error('The uploaded result is gone.') end
  -- A finished record has no entry, but a full server needs this write first.
  removeFromIndex()
  local finished = sub(record, 1, 1) .. 'F' .. identity .. result
  if staged then
    call('SETRANGE', staged, 0, finished)
    call('RENAME', staged, key)
    call('PEXPIREAT', key, text(expiresAt))
  else
    call('SET', key, finished, 'PXAT', text(expiresAt))
  end
  return 1
end

-- Makes an unfinished record, unless the key is taken.
local function create(head, leaseMs, ttlMs, keepUntil, label)
  local endsAt = now + leaseMs
  local unfinished = head .. pack('>dddd', keepUntil, now, endsAt, ttlMs) .. label
  return call('SET', key, unfinished, 'NX', 'PXAT', text(max(keepUntil, endsAt)))
end

-- Each action reads its own arguments, which begin at byte 'at' of the input.
local function claim(at)
  local head, leaseMs, ttlMs, keepMs, label = read('>I4c0dddI4c0', input, at)
  local keepUntil = now + keepMs
  -- After a fresh key the next is likely fresh too, so it is written without a look.
  if lastWasFresh and create(head, leaseMs, ttlMs, keepUntil, label) then
    addToIndex(keepUntil)
    return 0
  end
  lastWasFresh = false
  local found = fetch()
  if found ~= 0 and holder ~= sub(head, 47) then return found end
  hasNewOwner = true
  -- The repeat of a claim that has been granted.
  if found ~= 0 then return 0 end
  addToIndex(keepUntil)
  lastWasFresh = create(head, leaseMs, ttlMs, keepUntil, label)
  -- GETRANGE cannot tell a missing key from one that holds an empty string.
  if not lastWasFresh then error('The key holds no idempotency record.') end
  return 0
end

local function finish(at)
  local owner, restartTtl, result = read('>I4c0dI4c0', input, at)
  load('${HEAD_END}')
  if holder ~= owner then return 0 end
  if state == 'F' then return 1 end
  local claimedAt, _, ttlMs = read('>ddd', record, timesAt + 8)
  local fromNow = restartTtl == 1 or now >= claimedAt + ttlMs
  return save(sub(record, 3, timesAt - 1), result, (fromNow and now or claimedAt) + ttlMs)
end

-- Redis makes every function anew each time that it runs the script, so these wait until needed.
local function makeRareActions()
  local actions = { read = fetch }

  local function isLeaseHeld()
    return now < read('>d', record, timesAt + 16)
  end

  -- An action that changes a record in the given state. Its arguments begin with the record's owner
  -- and its new one, which is empty if it gets none.
  local function change(wantedState, apply)
    return function(at)
      local owner, newOwner, restAt = read('>I4c0 I4c0', input, at)
      load('${HEAD_END}')
      if newOwner ~= '' then hasNewOwner = true end
      -- The repeat of a hand-over that has happened.
      if holder == newOwner then return 1 end
      if holder ~= owner or state ~= wantedState then return 0 end
      return apply(newOwner, restAt)
    end
  end

  local function lease(newOwner, at)
    local leaseMs, addedText = read('>d I4c0', input, at)
    local endsAt = leaseMs > 0 and now + leaseMs or -now
    local expiresAt = max(read('>d', record, timesAt), endsAt)
    if call('PEXPIREAT', key, expiresAt) == 0 or expiresAt <= now then return 1 end
    local owner = newOwner ~= '' and newOwner or holder
    local middle = pack('>Bc0c16d', #owner, owner, sub(record, timesAt, timesAt + 15), endsAt)
    if #owner == #holder then
      -- In place, however long the label is. An empty SETRANGE gives the length: APPEND and STRLEN
      -- would need rights that the ACL of an earlier release does not give.
      if addedText ~= '' then call('SETRANGE', key, call('SETRANGE', key, '0', ''), addedText) end
      call('SETRANGE', key, '45', middle)
    else
      local rest = call('GETRANGE', key, timesAt + 23, '-1')
      call('SET', key, sub(record, 1, 45) .. middle .. rest .. addedText, 'PXAT', expiresAt)
    end
    return 1
  end

  local function delete()
    removeFromIndex()
    return call('UNLINK', key)
  end

  local function replace(newOwner, at)
    if newOwner == '' then return delete() end
    local result, ttlMs = read('>I4c0 d', input, at)
    local identity = pack('c43 Bc0', sub(record, 3, 45), #newOwner, newOwner)
    if state == 'U' then return save(identity, result, now + read('>d', record, timesAt + 24)) end
    return save(identity, result, max(now + ttlMs, call('PEXPIRETIME', key)))
  end

  actions.lease = change('U', lease)
  actions.takeOver = change('U', function(...) return isLeaseHeld() and 0 or lease(...) end)
  actions.release = change('U', delete)
  actions.resolve = change('U', function(...) return isLeaseHeld() and 0 or replace(...) end)
  actions.replace = change('F', replace)

  function actions.peek()
    load('${PEEK_BYTES - 1}')
    return record ~= '' and record or 0
  end

  function actions.readWhole()
    return call('GET', key) or 0
  end

  function actions.list(at)
    local count, lastEntry = read('>d I4c0', input, at)
    local start = pack('>d', now)
    if lastEntry ~= '' and read('>d', lastEntry) >= now then start = lastEntry end
    return table.concat(call('ZRANGE', key, '(' .. start, '+', 'BYLEX', 'LIMIT', 0, count))
  end

  return actions
end

local aloneAt, position = read('>d', input)
local answers, count, rareActions = { now, 0 }, 1, nil
while position <= #input do
  local length, format1IndexAt, stagedAt, name, argumentsAt = read('>I4HHBc0', input, position)
  key, format1Index, staged = KEYS[count], KEYS[format1IndexAt], KEYS[stagedAt]
  local action = name == 'claim' and claim or name == 'finish' and finish
  if not action then
    rareActions = rareActions or makeRareActions()
    action = rareActions[name]
  end
  local ok, answer = pcall(action, argumentsAt)
  if not ok then
    local message = type(answer) == 'table' and answer.err or tostring(answer)
    -- Clients look for this error to learn of a failover.
    if sub(message, 1, 8) == 'READONLY' then return redis.error_reply(message) end
    answer = { message }
  end
  if staged then call('UNLINK', staged) end
  count, position = count + 1, position + length
  answers[count] = answer
end
if toAdd and #toAdd >= ${2 * MANY_ENTRIES} then
  -- Redis searches a small set entry by entry, unless it has once held a long one.
  local long = string.rep('-', 65)
  call('ZADD', index, '0', long, unpack(toAdd))
  call('ZREM', index, long)
elseif toAdd and toAdd[1] then
  call('ZADD', index, unpack(toAdd))
end
if toRemove and toRemove[1] then call('ZREM', index, unpack(toRemove)) end
if hasNewOwner and math.abs(now - aloneAt) > ${ALONE_MS} then
  -- The start-up check tells of a server that refuses INFO.
  local info = redis.pcall('INFO', 'replication')
  local hasReplicas = type(info) == 'string' and string.find(info, 'state=online', 1, true)
  answers[count + 1] = hasReplicas and { index, info } or 0
end
return answers
`;

export const SCRIPT_SHA = hash('sha1', SCRIPT);
