import { hash } from 'node:crypto';
import { FORMAT_VERSION } from '../../core/backend.js';

/** Lua copies and hashes each string that it touches, so longer results go around it. */
export const INLINE_BYTES = 128 * 1024;
/** A peek gives this much of a record. A page of the list takes up to a thousand peeks at once. */
export const PEEK_BYTES = 8 * 1024;
/**
 * For this long after a script has found its master without replicas, the next ones do not look
 * again. So a busy server runs INFO in hardly any of them.
 */
const ALONE_MS = 10;

/**
 * Runs the commands that `encodeCommands` packed into ARGV[1]; command n is about KEYS[n]. Answers
 * with the server's time, then for each command a number, a string, or a list that holds an error
 * message. `record-layout.ts` shows the bytes of a record.
 *
 * If a record got a new owner, one more answer may follow: 0 from a master without online replicas,
 * or else the name of a key and the text of INFO. The input begins with the time of the last 0.
 *
 * An index is a sorted set of `keepUntil` and id, for the unfinished records of one bucket. Past
 * `keepUntil` a record ends with its lease and cannot lapse, so its entry can simply go.
 *
 * A full server refuses a script's first write if that needs memory, and allows every write after
 * one that does not. So claims come first in a batch and are refused, and all else starts with a
 * ZREM or PEXPIREAT and goes through: that work has already run.
 */
export const SCRIPT = `
local call, pack, unpack, sub, max = redis.call, struct.pack, struct.unpack, string.sub, math.max
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local input, indexExpiries, printed = ARGV[1], {}, {}
-- The keys of the current command, and the record that load() found.
local key, index, staged, record, state, holder, timesAt
local hasNewOwner = false

-- Redis is slow to print a number, and the commands of a batch share a few.
local function text(time)
  if not printed[time] then printed[time] = string.format('%.0f', time) end
  return printed[time]
end

-- Cuts the record after lastByte. A record of a newer format has no state and no holder.
local function load(lastByte)
  record, state, holder = call('GETRANGE', key, '0', lastByte), nil, nil
  if record == '' or record:byte() > ${FORMAT_VERSION} then return end
  state, holder, timesAt = sub(record, 2, 2), unpack('Bc0', record, 46)
  if state ~= 'F' and state ~= 'U' then error('The key holds no idempotency record.') end
end

-- The record that load(INLINE_BYTES) found, with all of its label. A long result stays cut.
local function withWholeLabel()
  return state == 'U' and #record > ${INLINE_BYTES} and call('GET', key) or record
end

local function removeFromIndex()
  call('ZREM', index, sub(record, timesAt, timesAt + 7) .. sub(key, -43))
end

-- Makes the index live as long as its last entry, and drops some entries that have expired.
local function addToIndex(keepUntil)
  call('ZADD', index, '0', pack('>d', keepUntil) .. sub(key, -43))
  if keepUntil <= (indexExpiries[index] or 0) then return end
  indexExpiries[index] = keepUntil
  if call('PEXPIREAT', index, text(keepUntil), 'NX') == 1 then return end
  call('PEXPIREAT', index, text(keepUntil), 'GT')
  local stale = call('ZLEXCOUNT', index, '-', '(' .. pack('>d', now))
  if stale > 0 then call('ZREMRANGEBYRANK', index, 0, math.min(stale, 100) - 1) end
end

local function save(owner, result, expiresAt)
  if staged and call('EXISTS', staged) == 0 then error('The uploaded result is gone.') end
  -- A finished record has no entry, but a full server needs this write first.
  removeFromIndex()
  local head = pack('c1c1c43Bc0', record, 'F', sub(record, 3, 45), #owner, owner)
  if staged then
    call('SETRANGE', staged, 0, head)
    call('RENAME', staged, key)
    call('PEXPIREAT', key, text(expiresAt))
  else
    call('SET', key, head .. result, 'PXAT', text(expiresAt))
  end
  return 1
end

-- Each action unpacks its own arguments, which begin at byte 'at' of the input. They share one
-- function, because Redis makes every function anew each time that it runs the script.
local function perform(action, at)
  if action == 'claim' then
    local version, fingerprint, owner, leaseMs, ttlMs, keepMs, label =
      unpack('>d I4c0 I4c0 d d d I4c0', input, at)
    load('${INLINE_BYTES}')
    if record ~= '' and holder ~= owner then return withWholeLabel() end
    hasNewOwner = true
    if record ~= '' then return 0 end
    local keepUntil, endsAt = now + keepMs, now + leaseMs
    local head =
      pack('>Bc1c43Bc0dddd', version, 'U', fingerprint, #owner, owner, keepUntil, now, endsAt, ttlMs)
    addToIndex(keepUntil)
    call('SET', key, head .. label, 'PXAT', text(max(keepUntil, endsAt)))
    return 0
  elseif action == 'list' then
    local count, lastEntry = unpack('>d I4c0', input, at)
    local start = pack('>d', now)
    if lastEntry ~= '' and unpack('>d', lastEntry) >= now then start = lastEntry end
    return table.concat(call('ZRANGE', index, '(' .. start, '+', 'BYLEX', 'LIMIT', 0, count))
  elseif action == 'read' then
    load('${INLINE_BYTES}')
    return record ~= '' and withWholeLabel() or 0
  elseif action == 'peek' then
    load('${PEEK_BYTES - 1}')
    return record ~= '' and record or 0
  elseif action == 'readWhole' then
    return call('GET', key) or 0
  end

  -- The other actions change a record, and begin with its owner and its new one, if it gets one.
  local owner, newOwner, at = unpack('>I4c0 I4c0', input, at)
  load('1023')
  if newOwner ~= '' then hasNewOwner = true end
  -- The repeat of a hand-over that has happened.
  if holder == newOwner then return 1 end
  if holder ~= owner then return 0 end
  if action == 'finish' then
    if state == 'F' then return 1 end
    local result, restartTtl = unpack('>I4c0 d', input, at)
    local claimedAt, _, ttlMs = unpack('>ddd', record, timesAt + 8)
    local fromNow = restartTtl == 1 or now >= claimedAt + ttlMs
    return save(owner, result, (fromNow and now or claimedAt) + ttlMs)
  end

  if (state == 'F') ~= (action == 'replace') then return 0 end
  local leaseHeld = state == 'U' and now < unpack('>d', record, timesAt + 16)
  if leaseHeld and (action == 'takeOver' or action == 'resolve') then return 0 end
  if action == 'lease' or action == 'takeOver' then
    local leaseMs, addedText = unpack('>d I4c0', input, at)
    local endsAt = leaseMs > 0 and now + leaseMs or -now
    local expiresAt = max(unpack('>d', record, timesAt), endsAt)
    if call('PEXPIREAT', key, expiresAt) == 1 and expiresAt > now then
      if newOwner ~= '' then owner = newOwner end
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
    end
    return 1
  elseif newOwner == '' then
    -- A release, or a resolve or replace that leaves no result.
    removeFromIndex()
    return call('UNLINK', key)
  end
  local result, ttlMs = unpack('>I4c0 d', input, at)
  if state == 'F' then return save(newOwner, result, max(now + ttlMs, call('PEXPIRETIME', key))) end
  return save(newOwner, result, now + unpack('>d', record, timesAt + 24))
end

local aloneAt, position = unpack('>d', input)
local answers = { now }
while position <= #input do
  local length, indexAt, stagedAt, action, argumentsAt = unpack('>I4 H H Bc0', input, position)
  key, index, staged = KEYS[#answers], KEYS[indexAt], KEYS[stagedAt]
  local ok, answer = pcall(perform, action, argumentsAt)
  if not ok then
    local message = type(answer) == 'table' and answer.err or tostring(answer)
    -- Clients look for this error to learn of a failover.
    if sub(message, 1, 8) == 'READONLY' then return redis.error_reply(message) end
    answer = { message }
  end
  if staged then call('UNLINK', staged) end
  answers[#answers + 1] = answer
  position = position + length
end
if hasNewOwner and math.abs(now - aloneAt) > ${ALONE_MS} then
  -- The start-up check tells of a server that refuses INFO.
  local info = redis.pcall('INFO', 'replication')
  local hasReplicas = type(info) == 'string' and string.find(info, 'state=online', 1, true)
  answers[#answers + 1] = hasReplicas and { index, info } or 0
end
return answers
`;

export const SCRIPT_SHA = hash('sha1', SCRIPT);
