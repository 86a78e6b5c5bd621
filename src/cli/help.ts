import type { Command } from './command.js';
import { KEYS_VARIABLE } from './encryption-keys.js';
import { COMMON, OPTIONS, type OptionName } from './options.js';

const PROGRAM = 'idempotency-keys';

function lineFor(name: OptionName): string {
  const { value = '', help, variable } = OPTIONS[name];
  return `  ${`--${name} ${value}`.padEnd(19)}${help}${variable ? ` (or $${variable})` : ''}`;
}

export function helpFor({ usage, about, options, examples }: Command): string {
  return `Usage: ${usage.map((line) => `${PROGRAM} ${line}`).join('\n       ')}

${about}

Examples:
${examples.map((line) => `  ${PROGRAM} ${line}`).join('\n')}

Options:
${[...options, ...COMMON].map(lineFor).join('\n')}

$${KEYS_VARIABLE} holds the app's encryptionKeys, if it has any, with commas between them.

Exit codes: 0 done, 1 the store could not be used, 2 wrong usage, 3 no such record,
4 a change was refused, 5 not confirmed, 6 the record cannot be read.
`;
}
