#!/usr/bin/env node
import { buffer } from 'node:stream/consumers';
import { parseArgs } from 'node:util';
import { runCommands } from './run-commands.js';

const SUBCOMMAND = /^(list|show|resolve|free|stats|migrate|console|help)$/;
/** Never valid ## input, whose error would print the URL with its password. */
const STORE_ARGUMENT = /^(--url\b|(?!begin:|complete:)[\w+]+:\/\/)/i;

const USAGE = `Usage: idempotency-keys SUBCOMMAND --url URL [OPTIONS]

Finds and settles the records in an app's store.

  list     the records whose outcome is unknown
  show     one record, by its id or its key
  resolve  give a record or one step its outcome, or erase a record
  free     let a record's work or one step run again
  stats    count the unknown records
  migrate  create or upgrade the tables or collections
  console  serve all this as a web page, on this machine

Examples:
  idempotency-keys list --url redis://localhost
  idempotency-keys resolve --help

Usage: idempotency-keys 'COMMAND##COMMAND...'
       idempotency-keys < FILE

Runs the commands on an empty store and prints one line for each. They come from
the argument or from standard input (UTF-8), separated by ## or line breaks.

  BEGIN:<key>,<payload>      START, 409 IN_PROGRESS, 200 CACHED <response>
                             or 422 PAYLOAD_MISMATCH
  COMPLETE:<key>,<response>  201 DONE <response> or 500 NO_RECORD

Example:
  idempotency-keys 'BEGIN:k1,pay 45##COMPLETE:k1,paid##BEGIN:k1,pay 45'
`;

async function readInput([argument, ...others]: string[]): Promise<string> {
  if (others.length > 0) {
    throw new Error(`Got ${others.length + 1} arguments. Put all commands in one pair of quotes.`);
  }
  if (argument !== undefined && argument !== '-') return argument;
  if (argument === undefined && process.stdin.isTTY) throw new Error(`No commands.\n\n${USAGE}`);
  // Fatal, because replacing bad bytes would make different payloads equal.
  return new TextDecoder('utf-8', { fatal: true }).decode(await buffer(process.stdin));
}

async function main(): Promise<void> {
  const args = process.argv.slice(2);
  if (SUBCOMMAND.test(args[0] ?? '') || args.some((arg) => STORE_ARGUMENT.test(arg))) {
    // Loaded only now, so that the ## input does not pay for it.
    const { operate } = await import('./operate.js');
    return operate(args, USAGE);
  }
  const { values, positionals } = parseArgs({
    options: { help: { type: 'boolean', short: 'h' } },
    allowPositionals: true,
  });
  if (values.help) return void process.stdout.write(USAGE);
  const lines = runCommands(await readInput(positionals));
  if (lines.length > 0) process.stdout.write(`${lines.join('\n')}\n`);
}

function fail(error: NodeJS.ErrnoException): void {
  // The reader has seen enough, as `head` does.
  if (error.code === 'EPIPE') return;
  process.stderr.write(`idempotency-keys: ${error.message}\n`);
  process.exitCode = 1;
}

process.stdout.on('error', fail);
main().catch(fail);
