import { TIME_BYTES } from './record-layout.js';

type Change = 'finish' | 'lease' | 'takeOver' | 'release' | 'resolve' | 'replace';
export type Argument = number | string | Buffer;

/** One call of one of the script's actions. */
export interface Command {
  readonly action: Change | 'claim' | 'read' | 'readWhole' | 'peek' | 'list';
  readonly key: string;
  /** The index of the record's bucket. Commands with the same one are in the same Cluster slot. */
  readonly index: string;
  /** Set for the claim of a record that must be in that index, and not in the shared one. */
  readonly needsOwnIndex?: boolean;
  /** A key that holds a large result, after room for the record's head. */
  readonly staged?: string | undefined;
  /** In the order in which the action unpacks them: a number as `d`, anything else as `I4c0`. */
  readonly args: readonly Argument[];
}

/** These may remove an entry, which for a record of format 1 is in the index of its own bucket. */
const REMOVERS = new Set<Command['action']>(['finish', 'release', 'resolve', 'replace']);
/** The length of the command, the positions of two keys and the length of the action's name. */
const HEADER_BYTES = 4 + 2 + 2 + 1;

export function bytesOf({ action, args }: Command): number {
  let bytes = HEADER_BYTES + action.length;
  for (const arg of args) bytes += typeof arg === 'number' ? 8 : 4 + Buffer.byteLength(arg);
  return bytes;
}

function writeArgument(input: Buffer, arg: Argument, at: number): number {
  if (typeof arg === 'number') return input.writeDoubleBE(arg, at);
  const length = typeof arg === 'string' ? input.write(arg, at + 4) : arg.copy(input, at + 4);
  return input.writeUInt32BE(length, at) + length;
}

/** Packs all commands into one argument, because each argument costs the driver more than this. */
export function encodeCommands(
  commands: readonly Command[],
  bytes: number,
  batchIndex: string,
  aloneAt: number,
): [string[], Buffer] {
  const keys = commands.map(({ key }) => key);
  const input = Buffer.allocUnsafe(TIME_BYTES + bytes);
  let at = input.writeDoubleBE(aloneAt);
  for (const { action, index, staged, args } of commands) {
    const start = at;
    at = input.writeUInt16BE(REMOVERS.has(action) ? keys.push(index) : 0, start + 4);
    at = input.writeUInt16BE(staged ? keys.push(staged) : 0, at);
    input[at++] = action.length;
    at += input.write(action, at, 'latin1');
    for (const arg of args) at = writeArgument(input, arg, at);
    input.writeUInt32BE(at - start, start);
  }
  keys.push(batchIndex);
  return [keys, input];
}
