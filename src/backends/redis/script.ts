import { hash } from 'node:crypto';
import { FORMAT_VERSION } from '../../core/backend.js';

/** Lua copies and hashes each string that it touches, so longer results go around it. */
export const INLINE_BYTES = 128 * 1024;

export const CLAIM = 1;
export const READ = 2;
export const RENEW = 3;
export const FINISH = 4;
export const RELEASE = 5;
export const TAKE_OVER = 6;
export const RESOLVE = 7;
export const LIST = 8;

/**
 * Runs the steps that `encodeSteps` packed into ARGV[1]; step n is about KEYS[n]. Answers with the
 * server's time, then for each step a number, a string, or a list that holds an error message.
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
local key, index, staged, owner, other, a, b, c, data
local tended, texts = {}, {}

-- Redis is slow to print a number, and the steps of a batch share a few.
local function text(time)
  if not texts[time] then texts[time] = string.format('%.0f', time) end
  return texts[time]
end

-- Gives the record, cut after byte last if it is finished. For a known format also its state,
-- its owner and where its head ends.
local function load(last)
  local record = call('GETRANGE', key, '0', last)
  if record == '' then return end
  if record:byte() > ${FORMAT_VERSION} then return record end
  local state, holder, at = sub(record, 2, 2), unpack('Bc0', record, 46)
  if state ~= 'F' and state ~= 'U' then error('The key holds no idempotency record.') end
  if state == 'U' and #record > tonumber(last) then record = call('GET', key) end
  return record, state, holder, at
end

local function entry(record, at)
  return sub(record, at, at + 7) .. sub(key, -43)
end

local function leaseHeld(record, at)
  return now < unpack('>d', record, at + 16)
end

local function tend(keepUntil)
  if keepUntil <= (tended[index] or 0) then return end
  tended[index] = keepUntil
  if call('PEXPIREAT', index, text(keepUntil), 'NX') == 1 then return end
  call('PEXPIREAT', index, text(keepUntil), 'GT')
  local stale = call('ZLEXCOUNT', index, '-', '(' .. pack('>d', now))
  if stale > 0 then call('ZREMRANGEBYRANK', index, 0, math.min(stale, 100) - 1) end
end

local function lease(record, at, holder, leaseMs)
  local endsAt = leaseMs > 0 and now + leaseMs or 0
  local expiresAt = max(unpack('>d', record, at), endsAt)
  if call('PEXPIREAT', key, expiresAt) == 1 and expiresAt > now then
    local rest = pack('>Bc0c16d', #holder, holder, sub(record, at, at + 15), endsAt)
    call('SET', key, sub(record, 1, 45) .. rest .. sub(record, at + 24), 'PXAT', expiresAt)
  end
  return 1
end

local function save(record, state, at, holder)
  if staged and call('EXISTS', staged) == 0 then error('The uploaded result is gone.') end
  local expiresAt
  if state == 'U' then
    local claimedAt, _, ttlMs = unpack('>ddd', record, at + 8)
    expiresAt = (now < claimedAt + ttlMs and claimedAt or now) + ttlMs
  else
    expiresAt = call('PEXPIRETIME', key)
  end
  -- A finished record has no entry, but a full server needs this write first.
  call('ZREM', index, entry(record, at))
  local head = pack('c1c1c43Bc0', record, 'F', sub(record, 3, 45), #holder, holder)
  if staged then
    call('SETRANGE', staged, 0, head)
    call('RENAME', staged, key)
    call('PEXPIREAT', key, expiresAt)
  else
    call('SET', key, head .. data, 'PXAT', text(expiresAt))
  end
  return 1
end

local function delete(record, at)
  call('ZREM', index, entry(record, at))
  return call('UNLINK', key)
end

local function run(code)
  if code == ${LIST} then
    local start = pack('>d', now)
    if data ~= '' and unpack('>d', data) >= now then start = data end
    return table.concat(call('ZRANGE', key, '(' .. start, '+', 'BYLEX', 'LIMIT', 0, a))
  elseif code == ${READ} then
    return (a == 1 and call('GET', key) or load('${INLINE_BYTES}')) or 0
  end

  local record, state, holder, at = load(code == ${CLAIM} and '${INLINE_BYTES}' or '1023')
  if code == ${CLAIM} then
    if record then return holder == owner and 0 or record end
    local keepUntil = now + c
    local times = pack('>dddd', keepUntil, now, now + a, b)
    call('ZADD', index, '0', entry(times, 1))
    tend(keepUntil)
    call('SET', key, other .. times .. data, 'PXAT', text(max(keepUntil, now + a)))
    return 0
  elseif holder ~= owner then
    return (code == ${TAKE_OVER} or code == ${RESOLVE}) and holder == other and 1 or 0
  elseif code == ${FINISH} then
    return state == 'F' and 1 or save(record, state, at, owner)
  elseif code == ${RESOLVE} then
    if (state == 'F') ~= (a == 1) or (state == 'U' and leaseHeld(record, at)) then return 0 end
    return other == '' and delete(record, at) or save(record, state, at, other)
  elseif state == 'F' then
    return 0
  elseif code == ${RELEASE} then
    return delete(record, at)
  elseif code == ${RENEW} then
    return lease(record, at, owner, a)
  end
  return leaseHeld(record, at) and 0 or lease(record, at, other, a)
end

local input, position, answers = ARGV[1], 1, { now }
while position <= #input do
  local code, indexAt, stagedAt
  code, indexAt, stagedAt, owner, other, a, b, c, data, position =
    unpack('>BHHBc0Bc0dddI4c0', input, position)
  key, index, staged = KEYS[#answers], KEYS[indexAt], KEYS[stagedAt]
  local ok, answer = pcall(run, code)
  if not ok then
    local message = type(answer) == 'table' and answer.err or tostring(answer)
    -- Clients look for this error to learn of a failover.
    if sub(message, 1, 8) == 'READONLY' then return redis.error_reply(message) end
    answer = { message }
  end
  if staged then call('UNLINK', staged) end
  answers[#answers + 1] = answer
end
return answers
`;

export const SCRIPT_SHA = hash('sha1', SCRIPT);

/** One call of the backend. Each `code` gives `other`, `numbers` and `data` its own meaning. */
export interface Step {
  readonly code: number;
  readonly key: string;
  /** The key of the record's index. Steps with the same one are in the same Cluster slot. */
  readonly index: string;
  /** A key that holds the result, after room for the record's head. */
  readonly staged?: string | undefined;
  readonly owner?: string;
  readonly other?: string | undefined;
  readonly numbers?: readonly number[];
  readonly data?: string | Buffer | undefined;
}

/** The code, two key positions, two lengths, three numbers and the length of the data. */
const FIXED_BYTES = 1 + 2 * 2 + 2 + 3 * 8 + 4;

export function bytesOf({ owner = '', other = '', data = '' }: Step): number {
  return FIXED_BYTES + owner.length + other.length + Buffer.byteLength(data);
}

/** One argument for all steps, because each argument costs the driver more than packing does. */
export function encodeSteps(steps: readonly Step[], bytes: number): [string[], Buffer] {
  const keys = steps.map((step) => step.key);
  const indexes = new Map<string, number>();
  const input = Buffer.allocUnsafe(bytes);
  let at = 0;
  for (const { code, index, staged, owner = '', other = '', numbers, data = '' } of steps) {
    if (!indexes.has(index)) indexes.set(index, keys.push(index));
    input[at++] = code;
    at = input.writeUInt16BE(indexes.get(index)!, at);
    at = input.writeUInt16BE(staged ? keys.push(staged) : 0, at);
    input[at++] = owner.length;
    at += input.write(owner, at, 'latin1');
    input[at++] = other.length;
    at += input.write(other, at, 'latin1');
    for (let place = 0; place < 3; place++) at = input.writeDoubleBE(numbers?.[place] ?? 0, at);
    const length = typeof data === 'string' ? input.write(data, at + 4) : data.copy(input, at + 4);
    at = input.writeUInt32BE(length, at) + length;
  }
  return [keys, input];
}
