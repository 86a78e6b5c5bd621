import { randomInt } from 'node:crypto';
import { parseArgs } from 'node:util';
import { SABOTAGES } from './sabotage.js';
import { EVERY_SERVER, FAULTS, faultsOf, MODES, SIZES } from './settings.js';
import type { Fault, Mode, Settings } from './settings.js';

const EVERY_MODE = Object.keys(MODES) as Mode[];

/** What `--mode` takes, and the modes that each name stands for. */
const MODE_NAMES: Record<string, Mode[]> = {
  ...Object.fromEntries(EVERY_MODE.map((mode) => [mode, [mode]])),
  transaction: EVERY_MODE.filter((mode) => MODES[mode].work === 'transaction'),
  steps: EVERY_MODE.filter((mode) => MODES[mode].work === 'steps'),
};

/** What `--faults` takes, and the faults that each name stands for. */
const FAULT_NAMES: Record<string, Fault[]> = {
  ...Object.fromEntries(FAULTS.map((fault) => [fault, [fault]])),
  none: [],
};

/** The run holds every key's replies in memory. */
const MAX_KEYS = 1_000_000;

export const USAGE = `Usage: npm run chaos -- [options]
  --mode <name>      ${EVERY_SERVER.join(', ')}. With steps- or transaction- before
                     it, that work on the store; steps or transaction alone, on every store.
                     Default: each in turn.
  --keys <number>    The least number of keys. Default: ${SIZES.plain.keys}, or ${SIZES.transaction.keys} in transactions.
  --seed <number>    Repeats the keys and faults of an earlier run. Default: a random one.
  --faults <names>   Some of these, with commas between them, or none. Default: all.
                     ${FAULTS.join(', ')}
  --sabotage <name>  ${Object.keys(SABOTAGES).join(', ')}. Breaks the backend in that way.
  --help`;

function nameIn<Names extends object>(names: Names, flag: string, typed: string): keyof Names {
  const name = typed.trim().toLowerCase();
  if (Object.hasOwn(names, name)) return name as keyof Names;
  const choices = Object.keys(names).join(', ');
  throw new Error(`${flag} must be one of ${choices}, but is ${JSON.stringify(typed)}.`);
}

function wholeNumber(flag: string, typed: string, min: number, max: number): number {
  const digits = typed.trim().replaceAll(/[,_](?=\d{3}(?!\d))/g, '');
  if (/^\d+$/.test(digits) && +digits >= min && +digits <= max) return +digits;
  throw new Error(
    `${flag} must be a whole number from ${min} to ${max}, but is ${JSON.stringify(typed)}.`,
  );
}

/** The runs that a command line asks for. */
export function parseRuns(args: string[]): Settings[] | 'help' {
  const text = { type: 'string' } as const;
  const { values } = parseArgs({
    args,
    options: {
      mode: text,
      keys: text,
      seed: text,
      faults: text,
      sabotage: text,
      help: { type: 'boolean' },
    },
  });
  if (values.help) return 'help';
  const { mode, keys, seed = String(randomInt(2 ** 32)), sabotage } = values;
  const modes = mode === undefined ? EVERY_MODE : MODE_NAMES[nameIn(MODE_NAMES, '--mode', mode)]!;
  const asked =
    values.faults
      ?.split(',')
      .flatMap((name) => FAULT_NAMES[nameIn(FAULT_NAMES, '--faults', name)]!) ?? FAULTS;
  const runs = modes.map((each) => ({
    mode: each,
    keys: wholeNumber('--keys', keys ?? String(MODES[each].keys), 1, MAX_KEYS),
    seed: wholeNumber('--seed', seed, 0, Number.MAX_SAFE_INTEGER),
    faults: faultsOf(each).filter((fault) => asked.includes(fault)),
    sabotage: sabotage === undefined ? undefined : nameIn(SABOTAGES, '--sabotage', sabotage),
  }));
  // A mode that has none of the faults asked for would pass without having been tried.
  const possible = runs.filter(({ faults }) => faults.length > 0 || asked.length === 0);
  if (possible.length > 0) return possible;
  throw new Error(
    `--mode ${modes[0]} has none of those faults. It has ${faultsOf(modes[0]!).join(', ')}.`,
  );
}

/** The command line that repeats a run. */
export function commandOf({ mode, keys, seed, faults, sabotage }: Settings): string {
  const words = [`npm run chaos -- --mode ${mode} --keys ${keys} --seed ${seed}`];
  if (faults.length < faultsOf(mode).length) words.push(`--faults ${faults.join() || 'none'}`);
  if (sabotage) words.push(`--sabotage ${sabotage}`);
  return words.join(' ');
}
