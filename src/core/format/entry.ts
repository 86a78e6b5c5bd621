import type { Policy } from '../policy.js';
import type { Keyring } from './keyring.js';

/** What settles a doubt about a step without a person. */
export type Remedy = 'transaction' | 'lookup' | 'rerun' | 'skip';

export type StepState =
  /** Its work is running, unless the attempt has died. */
  | 'started'
  | 'in-doubt'
  /** It is known to have had no effect, and runs again. */
  | 'not-run'
  | 'done'
  /** It threw a 4xx, which is saved. */
  | 'declined'
  | 'skipped'
  /** It is done, but its result could not be stored. */
  | 'not-kept';

/** A step's new state. Every `atMs` is an age of the record. */
export interface StepEntry {
  readonly type: 'step';
  readonly name: string;
  readonly state: StepState;
  readonly atMs?: number | undefined;
  /** On a record's first step, its attempt's token, so that no other record has the same entry. */
  readonly firstOwner?: string | undefined;
  readonly remedy?: Remedy | undefined;
  readonly status?: number | undefined;
  readonly error?: string | undefined;
  /** It succeeded after the work had thrown, in a branch that nobody waited for. */
  readonly isLate?: true | undefined;
  readonly byOperator?: true | undefined;
  /** The result or the 4xx, as `encodeValue` writes it. */
  readonly text?: string | undefined;
}

/** All that another process needs to call a `@Resumable()` method. `text` holds the arguments. */
export interface MethodEntry {
  readonly type: 'method';
  readonly name: string;
  /** The position of the attempt among the arguments. */
  readonly attemptAt: number;
  readonly policy: Pick<Policy, 'ttlMs' | 'leaseMs' | 'maxRunMs' | 'maxResponseBytes' | 'origin'>;
  readonly text: string;
}

/** One thing that an attempt has added to its record. */
export type Entry =
  | StepEntry
  | MethodEntry
  | { readonly type: 'note'; readonly text: string }
  /** An attempt has ended and left the record unfinished. */
  | { readonly type: 'stop'; readonly error?: string | undefined; readonly needsOperator: boolean }
  /** The background has begun an attempt. */
  | { readonly type: 'recovery'; readonly atMs: number };

// Stored format: an entry is a line of the label, in base64url. It holds its fields as one line of
// JSON and then its text, sealed like a result.

export function encodeEntry(entry: Entry, id: string, keyring: Keyring): string {
  const { text, ...fields } = entry as { text?: string };
  const content =
    text === undefined ? JSON.stringify(fields) : `${JSON.stringify(fields)}\n${text}`;
  return `\n${keyring.seal(id, Buffer.from(content)).toString('base64url')}`;
}

export function decodeEntry(line: string, id: string, keyring: Keyring): Entry {
  const content = keyring.open(id, Buffer.from(line, 'base64url')).toString();
  const [fields, text] = content.split('\n');
  return { ...(JSON.parse(fields!) as Entry), text } as Entry;
}
