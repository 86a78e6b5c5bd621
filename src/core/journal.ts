import { decodeEntry, type Entry, type MethodEntry, type StepEntry } from './format/entry.js';
import { entryLines } from './format/identity.js';
import type { Keyring } from './format/keyring.js';

/** A step as its last entry left it. */
export interface Step extends StepEntry {
  /** When it first started, not counting starts that are known to have had no effect. */
  readonly firstStartMs: number;
  readonly lastStartMs: number;
  /** How often it has started since an operator last settled it. */
  readonly starts: number;
  /** The positions of its first and its last entry, which tell whether it followed another step. */
  readonly firstEntry: number;
  readonly lastEntry: number;
}

export function hasSucceeded({ state }: Step): boolean {
  return state === 'done' || state === 'not-kept';
}

/** A saved step never runs again. */
export function isSaved(step: Step): boolean {
  return hasSucceeded(step) || step.state === 'declined' || step.state === 'skipped';
}

/** What the entries of an unfinished record add up to. */
export class Journal {
  /** By name, in the order in which they began. */
  readonly steps = new Map<string, Step>();
  method: MethodEntry | undefined;
  note: string | undefined;
  /** The message of the last error that left the record unfinished. */
  error: string | undefined;
  /** The last attempt found that it could not go on without a person. */
  needsOperator = false;
  /** How often the background has tried since a step was last saved, and when it last did. */
  recoveries = 0;
  recoveredAtMs = 0;
  length = 0;
  stops = 0;
  /** The size of all results, arguments and notes. */
  bytes = 0;
  /** Why an entry could not be opened, if one could not. The rest then tells only a part. */
  damage: Error | undefined;

  static read(label: string, id: string, keyring: Keyring): Journal {
    const journal = new Journal();
    for (const line of entryLines(label)) {
      try {
        journal.apply(decodeEntry(line, id, keyring));
      } catch (error) {
        journal.damage ??= error as Error;
      }
    }
    return journal;
  }

  get allSteps(): Step[] {
    return Array.from(this.steps.values());
  }

  /** The step that was cut off with no remedy, if any. Its owner may yet come back with the result. */
  get strandedStep(): Step | undefined {
    return this.allSteps.find((step) => step.state === 'started' && !step.remedy);
  }

  /** Who has to act, if no attempt is running and the record has this age. */
  waitsFor(ageMs: number): 'operator' | 'recovery' | 'retry' {
    if (this.needsOperator || this.strandedStep || this.damage) return 'operator';
    return this.method && ageMs < this.method.policy.ttlMs ? 'recovery' : 'retry';
  }

  /** Whether a later entry of this size would stay within the limit. */
  hasRoomFor(text: string, maxBytes: number): boolean {
    return this.bytes + Buffer.byteLength(text) <= maxBytes;
  }

  apply(entry: Entry): void {
    this.length++;
    if ('text' in entry) this.bytes += Buffer.byteLength(entry.text ?? '');
    switch (entry.type) {
      case 'step':
        return this.applyStep(entry);
      case 'method':
        this.method = entry;
        return;
      case 'note':
        this.note = entry.text;
        return;
      case 'stop':
        this.stops++;
        this.error = entry.error ?? this.error;
        this.needsOperator = entry.needsOperator;
        return;
      case 'recovery':
        this.recoveries++;
        this.recoveredAtMs = entry.atMs;
    }
  }

  private applyStep(entry: StepEntry): void {
    const before = this.steps.get(entry.name);
    const isFirstStart = !before || before.state === 'not-run';
    // Work that ends its transaction itself is left with a doubt that nothing settles.
    const isEscape = entry.state === 'in-doubt' && before?.remedy === 'transaction';
    const remedy = entry.state === 'started' ? entry.remedy : isEscape ? undefined : before?.remedy;
    const error = entry.state === 'in-doubt' ? (entry.error ?? before?.error) : entry.error;
    const history = {
      firstStartMs: isFirstStart ? (entry.atMs ?? 0) : before.firstStartMs,
      lastStartMs: entry.state === 'started' ? entry.atMs! : (before?.lastStartMs ?? 0),
      starts: entry.byOperator ? 0 : (before?.starts ?? 0) + Number(entry.state === 'started'),
      firstEntry: before?.firstEntry ?? this.length,
      lastEntry: this.length,
    };
    // V8 is many times slower at an object that begins with a spread and then grows.
    const step: Step = Object.assign(history, entry, { remedy, error });
    this.steps.set(entry.name, step);
    this.needsOperator = false;
    if (isSaved(step)) this.recoveries = 0;
  }
}
