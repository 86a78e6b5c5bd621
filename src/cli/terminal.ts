// Results go to standard output. Previews, questions, progress and errors go to standard error.
import { createInterface } from 'node:readline';
import { clock } from '../core/clock.js';
import type { Arguments } from './arguments.js';
import { Failure } from './failure.js';
import { printable } from './text.js';

const { stdin, stdout, stderr } = process;
const CLEAR_LINE = '\r\u001b[K';

let hasProgressLine = false;
let isReaderGone = false;

function send(stream: NodeJS.WriteStream, text: string): Promise<NodeJS.ErrnoException | void> {
  if (hasProgressLine && stream.isTTY) {
    stderr.write(CLEAR_LINE);
    hasProgressLine = false;
  }
  return new Promise((resolve) => stream.write(text, (error) => resolve(error ?? undefined)));
}

const linesOf = (lines: readonly string[]): string =>
  lines.map((line) => `${printable(line)}\n`).join('');

/** Waits for the reader, so that nothing piles up. */
export async function write(text: string): Promise<void> {
  if (isReaderGone || text === '') return;
  const error = await send(stdout, text);
  if (!error) return;
  isReaderGone = true;
  if (error.code === 'EPIPE' || error.code === 'ECONNRESET') return;
  throw new Failure('failed', 'The output is incomplete. Send it somewhere else.');
}

/** False once the reader has seen enough, as `head` does. */
export function hasReader(): boolean {
  return !isReaderGone;
}

export function print(lines: readonly string[]): Promise<void> {
  return write(linesOf(lines));
}

export function printJson(objects: readonly object[]): Promise<void> {
  return print(objects.map((object) => JSON.stringify(object)));
}

export async function tell(...lines: string[]): Promise<void> {
  await send(stderr, linesOf(lines));
}

export function warn(message: string): Promise<void> {
  return tell(`Warning: ${message}`);
}

/** Reports on long work: in one line on a terminal, and now and then in a log. */
export function progress(): (text: string) => void {
  const pauseMs = stderr.isTTY ? 100 : 2000;
  let dueAt = stderr.isTTY ? 0 : clock.now() + pauseMs;
  return (text) => {
    if (clock.now() < dueAt) return;
    dueAt = clock.now() + pauseMs;
    stderr.write(stderr.isTTY ? CLEAR_LINE + text : `${text}\n`);
    hasProgressLine = stderr.isTTY;
  };
}

/** Resolves only if the operator agrees, now or with `--yes`. */
export async function confirm(args: Arguments, question: string): Promise<void> {
  if (args.has('yes')) return;
  if (!stdin.isTTY || !stderr.isTTY || stdin.readableEnded) {
    throw new Failure(
      'notConfirmed',
      'Nothing was changed, as there is no terminal to ask on. To go ahead, add --yes.',
    );
  }
  await send(stderr, `${question} [y/N] `);
  const lines = createInterface({ input: stdin, terminal: false });
  const answer = await new Promise<string>((resolve) => {
    lines.once('line', resolve).once('close', () => resolve(''));
  });
  lines.close();
  if (!/^y(es)?$/i.test(answer.trim())) throw new Failure('notConfirmed', 'Nothing was changed.');
}
