import { isRecordId } from '../core/format/identity.js';
import { badUsage, quote } from './failure.js';
import { OPTIONS, type OptionName } from './options.js';

const SHORT: Readonly<Record<string, string>> = { '-h': '--help', '-y': '--yes' };
const UNIT_MS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** What was typed after the subcommand. Not by `parseArgs`, because a record's id may begin with -. */
export class Arguments {
  readonly positionals: string[] = [];
  private readonly given = new Map<OptionName, string[]>();

  constructor(
    typed: readonly string[],
    private readonly allowed: readonly OptionName[],
  ) {
    const rest = [...typed];
    for (let arg = rest.shift(); arg !== undefined; arg = rest.shift()) {
      if (arg === '--') this.positionals.push(...rest.splice(0));
      else if (!arg.startsWith('-') || isRecordId(arg.trim())) this.positionals.push(arg);
      else this.readOption(SHORT[arg] ?? arg, rest);
    }
  }

  has(name: OptionName): boolean {
    return this.given.has(name);
  }

  /** Those of `names` that were given. */
  among<Name extends OptionName>(...names: Name[]): Name[] {
    return names.filter((name) => this.has(name));
  }

  texts(name: OptionName): string[] {
    return this.given.get(name) ?? [];
  }

  text(name: OptionName): string | undefined {
    const { variable } = OPTIONS[name];
    return this.texts(name)[0] ?? ((variable && process.env[variable]) || undefined);
  }

  choice<Choice extends string>(name: OptionName, ...choices: Choice[]): Choice | undefined {
    const text = this.text(name);
    if (text === undefined || choices.includes(text as Choice)) return text as Choice | undefined;
    return badUsage(`--${name} takes one of ${choices.join(', ')}, but got ${quote(text)}.`);
  }

  wholeNumber(name: OptionName, min: number, max: number): number | undefined {
    const text = this.text(name);
    if (text === undefined) return undefined;
    if (/^\d+$/.test(text.trim()) && Number(text) >= min && Number(text) <= max) {
      return Number(text);
    }
    return badUsage(`--${name} takes a number from ${min} to ${max}, but got ${quote(text)}.`);
  }

  durationMs(name: OptionName, minMs: number, maxDays: number): number | undefined {
    const text = this.text(name);
    if (text === undefined) return undefined;
    const [, amount, unit] = /^(\d+(?:\.\d+)?) ?(ms|s|m|h|d)$/.exec(text.trim()) ?? [];
    const ms = Math.round(Number(amount) * UNIT_MS[unit as keyof typeof UNIT_MS]);
    if (ms >= minMs && ms <= maxDays * UNIT_MS.d) return ms;
    return badUsage(
      `--${name} takes a time from ${minMs}ms to ${maxDays}d, with its unit (ms, s, m, h or d), but got ${quote(text)}.`,
    );
  }

  private readOption(arg: string, rest: string[]): void {
    const [, flag = '', attached] = /^([^=]*)(?:=(.*))?$/s.exec(arg)!;
    const name = this.allowed.find((each) => flag === `--${each}`);
    if (!name) badUsage(`There is no option ${quote(flag)} here. --help lists the options.`);
    const { value: takes, repeats, mayBeEmpty } = OPTIONS[name];
    if (this.has(name) && !repeats) badUsage(`${flag} is given twice. Give it once.`);
    if (!takes) {
      if (attached !== undefined) badUsage(`${flag} takes no value.`);
      return void this.given.set(name, []);
    }
    const isOptionNext = this.allowed.some((each) => rest[0]?.split('=')[0] === `--${each}`);
    const value = attached ?? (isOptionNext ? undefined : rest.shift());
    if (value === undefined || (value.trim() === '' && !mayBeEmpty)) {
      badUsage(`${flag} needs a value: ${flag} ${takes}. Is a shell variable unset?`);
    }
    this.given.set(name, [...this.texts(name), value]);
  }
}
