import type { PlainReport } from '../../core/operator/plain-report.js';
import { ask } from './api.js';
import { copyable } from './copy.js';
import { derivedKeys } from './derived-keys.js';
import { badge, banner, card, code, fill, h, json, viewTitle, type Child } from './dom.js';
import type { SavedReply } from './forms.js';
import { load } from './loading.js';
import { recordActions } from './record-actions.js';
import { nothing, withNames } from './table.js';
import { timeline } from './timeline.js';
import { age, STATES, WAITS } from './words.js';

function facts(entries: [string, Child][]): HTMLElement {
  const known = entries.filter(([, value]) => value);
  const items = known.flatMap(([name, value]) => [h('dt', {}, name), h('dd', {}, value)]);
  return h('dl', { class: 'facts' }, ...items);
}

function details(record: PlainReport): HTMLElement {
  const { id, key, scope, kind, operation, handler, route, ageMs, resumable } = record;
  return card(
    'Details',
    facts([
      ['Id', copyable('the id', id)],
      ['Key', key && copyable('the key', key)],
      ['Scope', scope],
      ['Kind', kind],
      ['Operation', operation],
      ['Handler', handler],
      ['Route', route !== handler && route],
      ['Age', ageMs !== undefined && age(ageMs)],
      ['Method', resumable?.name],
    ]),
  );
}

function savedResult(result: NonNullable<PlainReport['result']>): HTMLElement {
  if ('error' in result) return card('Saved error', code(result.error));
  if (!('status' in result)) return card('Saved value', code(json(result.value)));
  const { status, headers, body } = result as unknown as SavedReply;
  const lines = Object.entries(headers).map(([name, value]): [string, Child] => [
    name,
    String(value),
  ]);
  return card(
    'Saved reply',
    facts([['Status', String(status)], ...lines]),
    body !== '' && code(body),
  );
}

function story(record: PlainReport): Child[] {
  const { state, steps, error, note, resumable, result } = record;
  const canSettle = state !== 'in-progress' && state !== 'unreadable';
  const hasCrashed = state === 'unknown' && error === undefined && !steps;
  return [
    result && savedResult(result),
    steps && card('Steps', timeline(steps, canSettle ? record : undefined)),
    error !== undefined && card('Last error', code(error)),
    hasCrashed &&
      card('Last error', h('p', { class: 'quiet' }, 'None was saved, as after a crash.')),
    note !== undefined && card('Note', code(note)),
    resumable && card('Arguments', code(resumable.args)),
  ];
}

function sections(record: PlainReport, isInApp: boolean): Child[] {
  const { state, waitsFor, unreadable } = record;
  return [
    h('div', { class: 'actions' }, badge(STATES[state]), waitsFor && badge(WAITS[waitsFor])),
    unreadable !== undefined &&
      banner('bad', 'This record cannot be read.', h('p', {}, unreadable)),
    card('What to do', ...recordActions(record, isInApp)),
    h(
      'div',
      { class: 'columns' },
      h('div', { class: 'stack' }, ...story(record)),
      h('div', { class: 'stack' }, details(record), derivedKeys(record)),
    ),
  ];
}

export function recordView(id: string): Child[] {
  const title = viewTitle('Record');
  const area = h('div', { class: 'stack' });
  void load(area, async () => {
    const answer = await ask('inspect', { id, labels: [] });
    if (!answer.record) {
      const gone = nothing(
        'No record has this id',
        'It was freed or has expired, so a retry would run.',
      );
      return [h('section', { class: 'card' }, gone)];
    }
    const record = withNames(answer.record);
    if (record.key) fill(title, record.key);
    return sections(record, answer.isInApp);
  });
  return [title, area];
}
