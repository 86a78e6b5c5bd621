import { hash } from 'node:crypto';
import { messageOf } from '../../core/events.js';
import type { Connection } from './connection.js';

/**
 * Tries each command that the backend's scripts use, and leaves nothing. Answers with a line for each
 * that failed. It begins with an UNLINK for the sake of a full server: see `SCRIPT`.
 */
const TRY_COMMANDS = `
local text, other, failures = KEYS[1], KEYS[2], {}
for _, command in ipairs({
  { 'UNLINK', text, other }, { 'TIME' }, { 'INFO', 'replication' },
  { 'SET', other, 'a', 'PX', 60000 }, { 'SETRANGE', other, 0, 'b' }, { 'RENAME', other, text },
  { 'GET', text }, { 'GETRANGE', text, 0, 0 }, { 'EXISTS', text }, { 'PEXPIRETIME', text },
  { 'PEXPIREAT', text, 1 }, { 'UNLINK', text, other },
  { 'ZADD', other, 0, 'a' }, { 'ZRANGE', other, 0, 0 }, { 'ZLEXCOUNT', other, '-', '+' },
  { 'ZREM', other, 'a' }, { 'ZREMRANGEBYRANK', other, 0, -1 },
}) do
  local answer = redis.pcall(unpack(command))
  if type(answer) == 'table' and answer.err then
    failures[#failures + 1] = command[1] .. ' ' .. answer.err
  end
end
return failures
`;
const TRY_COMMANDS_SHA = hash('sha1', TRY_COMMANDS);
const NO_INPUT = Buffer.alloc(0);

/** How Redis and Valkey word it, in a script and outside, when an ACL or a rename bars a command. */
const BARRED = /NOPERM|ACL failure|user executing the script|unknown (\w+ )?command|not allowed/i;

export const IS_REPLICA =
  'is a replica, and records must be written to its master. Give the client the address of the master, or the primary endpoint of a hosted service.';

interface Failure {
  readonly command: string;
  readonly error: string;
}

async function failuresUnder(connection: Connection, prefix: string): Promise<Failure[]> {
  const keys = [`${prefix}check`, `${prefix}check:other`];
  const failures: Failure[] = [];
  const note = (command: string) => (error: unknown) => {
    failures.push({ command, error: messageOf(error) });
  };
  // A large result goes around the script, both ways.
  await connection.set(keys[0]!, NO_INPUT, 1000).catch(note('SET'));
  await connection.get(keys[0]!).catch(note('GET'));
  const lines = await connection.run('eval', TRY_COMMANDS, keys, NO_INPUT).catch(note('EVAL'));
  await connection.run('evalSha', TRY_COMMANDS_SHA, keys, NO_INPUT).catch(note('EVALSHA'));
  for (const line of (lines ?? []) as unknown[]) {
    const [command = '', ...words] = String(line).split(' ');
    failures.push({ command, error: words.join(' ') });
  }
  return failures;
}

/**
 * Throws if the server refuses, for good, a command under one of these prefixes. What may pass, such
 * as a full server, is left to the calls that meet it. Resolves to whether scripts may use INFO.
 */
export async function checkWrites(connection: Connection, prefixes: string[]): Promise<boolean> {
  const failures = (await Promise.all(prefixes.map((it) => failuresUnder(connection, it)))).flat();
  if (failures.some(({ error }) => error.startsWith('READONLY'))) {
    throw new Error(`RedisBackend: The server ${IS_REPLICA}`);
  }
  const barred = failures.filter(({ error }) => BARRED.test(error));
  const needed = barred.filter(({ command }) => command !== 'INFO');
  if (needed.length === 0) return barred.length === 0;
  const rules = new Set(needed.map(({ command }) => `+${command.toLowerCase()}`));
  throw new Error(
    `RedisBackend: The server refuses a command that the backend needs (${needed[0]!.error}). Allow its user ${[...rules].join(' ')}, on all keys that begin with the keyPrefix.`,
  );
}
