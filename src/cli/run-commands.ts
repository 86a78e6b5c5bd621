import { IdempotencyProcessor } from '../core/idempotency-processor.js';
import { checkText, show } from '../core/option-checks.js';

const SEPARATOR = /##|[\r\n]/;
const COMMAND = /^(begin|complete)\s*:([^,]*),(.*)$/is;

/**
 * Runs `##`-separated `BEGIN:<key>,<payload>` and `COMPLETE:<key>,<response>` commands on a new
 * `IdempotencyProcessor`, and returns one line for each. Throws at the first malformed command.
 */
export function runCommands(input: string): string[] {
  checkText('runCommands(): the input', input);
  const processor = new IdempotencyProcessor();
  return input
    .split(SEPARATOR)
    .map((command) => command.trim())
    .filter((command) => command !== '')
    .map((command, index) => {
      const [, verb, key, content] = COMMAND.exec(command)?.map((part) => part.trim()) ?? [];
      if (!verb || !key || content === undefined) {
        throw new SyntaxError(
          `Command ${index + 1} is malformed: ${show(command)}. Write BEGIN:<key>,<payload> or COMPLETE:<key>,<response>, on one line.`,
        );
      }
      return verb.toUpperCase() === 'BEGIN'
        ? processor.begin(key, content)
        : processor.complete(key, content);
    });
}
