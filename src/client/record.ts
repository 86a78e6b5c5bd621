import { IntentError } from './error.js';

export interface StoredRequest {
  readonly method: string;
  readonly url: string;
  readonly body?: string;
}

export interface FinalAnswer {
  readonly state: 'done' | 'refused';
  readonly status: number;
  readonly text: string;
}

/** What storage holds of one intent. */
export interface IntentRecord {
  readonly key: string;
  readonly startedAt: number;
  readonly request: StoredRequest;
  /** The sends, from any tab, that may have had an effect. Each is counted before it leaves. */
  readonly unanswered: number;
  readonly answer?: FinalAnswer;
}

/** Unlike `randomUUID()`, `getRandomValues()` also exists on a page that is not served by HTTPS. */
function newKey(): string {
  if (typeof crypto === 'undefined') {
    throw new TypeError('A key needs crypto. In React Native, add react-native-get-random-values.');
  }
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, '0')).join('');
}

function refuseNonJson(_: string, value: unknown): unknown {
  // JSON.stringify would turn a FormData, a Blob or a Map into {} without a word.
  const kind = Object.prototype.toString.call(value).slice(8, -1);
  if (typeof value !== 'object' || ['Object', 'Array', 'Null'].includes(kind)) return value;
  throw new TypeError(`The body is stored and sent as JSON, so it cannot hold a ${kind}.`);
}

export function newRecord(method: string, url: string, data: unknown): IntentRecord {
  const body = JSON.stringify(data, refuseNonJson);
  // Throws for what fetch could never send, and makes the URL the same from every page.
  const checked = new Request(url, { method: method.trim().toUpperCase(), body });
  const request = { method: checked.method, url: checked.url, body };
  return { key: newKey(), startedAt: Date.now(), request, unanswered: 0 };
}

function sortFields(_: string, value: unknown): unknown {
  if (!value || typeof value !== 'object' || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
}

/** As on the server, the order of fields does not count. */
export function isSameRequest(first: StoredRequest, second: StoredRequest): boolean {
  const textOf = ({ method, url, body = 'null' }: StoredRequest): string =>
    JSON.stringify([method, url, JSON.parse(body, sortFields)]);
  return textOf(first) === textOf(second);
}

function isRecord({ key, startedAt, request, unanswered, answer }: IntentRecord): boolean {
  JSON.parse(request.body ?? 'null');
  return (
    [key, request.method, request.url].every((text) => typeof text === 'string') &&
    [startedAt, unanswered].every(Number.isInteger) &&
    (!answer || ['done', 'refused'].includes(answer.state))
  );
}

/** A damaged record is not taken for none, since it may have been a pending payment. */
export function parseRecord(text: string | undefined): IntentRecord | undefined {
  if (text === undefined) return undefined;
  try {
    const record = JSON.parse(text) as IntentRecord;
    if (isRecord(record)) return record;
  } catch {
    // Reported below.
  }
  throw new IntentError(
    'STORAGE_CORRUPT',
    'The stored intent is damaged. Look up whether it took effect, then call clear({ force: true }).',
  );
}
