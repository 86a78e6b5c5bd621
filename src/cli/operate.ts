import { clock } from '../core/clock.js';
import { Arguments } from './arguments.js';
import type { Command } from './command.js';
import { webConsole } from './commands/console.js';
import { free } from './commands/free.js';
import { list } from './commands/list.js';
import { migrate } from './commands/migrate.js';
import { resolve } from './commands/resolve.js';
import { show } from './commands/show.js';
import { stats } from './commands/stats.js';
import { badUsage, EXIT, Failure, quote } from './failure.js';
import { helpFor } from './help.js';
import { COMMON } from './options.js';
import { Session } from './session.js';
import { isStoreUrl } from './stores/stores.js';
import { tell, write } from './terminal.js';

const COMMANDS = new Map<string, Command>(
  Object.entries({ list, show, resolve, free, stats, migrate, console: webConsole }),
);
/** A store that has stopped answering may never let its connections close. */
const CLOSING_MS = 500;

async function run([name = '', ...typed]: string[], usage: string): Promise<void> {
  if (name === 'help') {
    const topic = COMMANDS.get(typed[0] ?? '');
    return write(topic ? helpFor(topic) : usage);
  }
  const command = COMMANDS.get(name);
  if (!command) {
    const names = Array.from(COMMANDS.keys()).join(', ');
    badUsage(`Begin with a subcommand (${names}), as in: list --url URL. Got ${quote(name)}.`);
  }
  const args = new Arguments(typed, [...command.options, ...COMMON]);
  if (args.has('help')) return write(helpFor(command));
  for (const extra of args.positionals) {
    if (isStoreUrl(extra)) badUsage('Put --url before the URL.');
    if (!command.takesRecords) {
      badUsage(`${name} takes only options, but got ${quote(extra)}. Quote a value with spaces.`);
    }
  }
  const session = new Session(args);
  try {
    await command.run(args, session);
  } catch (error) {
    throw session.explain(error);
  } finally {
    session.close();
  }
}

/** Runs one of the operator's subcommands, and sets the exit code. */
export async function operate(args: string[], usage: string): Promise<void> {
  // A closed pipe on standard error must not end a change halfway.
  process.stderr.on('error', () => undefined);
  // If a driver drops a promise, Node exits before `run` settles. That must not look like success.
  process.exitCode = EXIT.failed;
  try {
    await run(args, usage);
    process.exitCode = EXIT.done;
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    await tell(`idempotency-keys: ${error.message}`);
    process.exitCode = EXIT[error.reason];
  }
  clock.after(CLOSING_MS, () => process.exit()).unref();
}
