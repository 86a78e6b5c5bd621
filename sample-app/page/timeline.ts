import { badge, byId, element, row, type Tone } from './dom.js';
import { shortKey } from './format.js';

const LABELS: Record<string, [Tone, string]> = {
  201: ['good', 'Paid'],
  402: ['bad', 'Card declined'],
  500: ['bad', 'Server failed'],
  502: ['bad', 'Processor failed'],
  504: ['bad', 'Courier silent'],
  IDEMPOTENCY_IN_PROGRESS: ['waiting', 'Still running'],
  IDEMPOTENCY_OUTCOME_UNKNOWN: ['waiting', 'Outcome unknown'],
  IDEMPOTENCY_STORE_UNAVAILABLE: ['waiting', 'Store is down'],
  IDEMPOTENCY_PAYLOAD_MISMATCH: ['bad', 'Different payload'],
  IDEMPOTENCY_CALLER_MISMATCH: ['waiting', 'Different caller'],
};

export function clearTimeline(): void {
  byId('timeline').replaceChildren();
}

/** One request, from the moment it leaves. */
export class TimelineRow {
  private readonly outcome = element('div', { className: 'outcome' }, badge('plain', 'Sent…'));

  constructor(title: string, key: string) {
    byId('timeline').append(row(title, ['key ', element('code', {}, shortKey(key))], this.outcome));
  }

  answered({ ok, status, statusText, headers }: Response, code: string | undefined): void {
    const [tone, label] = LABELS[code ?? status] ?? [ok ? 'good' : 'bad', statusText];
    this.outcome.replaceChildren(badge(tone, `${status} ${label}`));
    if (headers.has('Idempotent-Replayed')) this.outcome.append(badge('replay', 'Replay'));
    const seconds = headers.get('Retry-After');
    if (seconds) this.outcome.append(element('small', {}, `retry after ${seconds} s`));
  }

  lost(): void {
    this.outcome.replaceChildren(badge('waiting', 'No reply'));
  }

  notNeeded(): void {
    this.outcome.replaceChildren(
      badge('replay', 'Answer known'),
      element('small', {}, 'nothing to send'),
    );
  }
}
