import type { Arguments } from './arguments.js';
import type { OptionName } from './options.js';
import type { Session } from './session.js';

export interface Command {
  /** The ways to call it, each without the program's name. */
  readonly usage: readonly string[];
  readonly about: string;
  /** Besides the common ones. */
  readonly options: readonly OptionName[];
  /** Whether it takes arguments that are not options. */
  readonly takesRecords?: true;
  readonly examples: readonly string[];
  /** Checks its input before it opens the store. Throws a `Failure` for any exit code but 0. */
  run(args: Arguments, session: Session): Promise<void>;
}
