import type { Row } from '../protocol.js';
import { badge, h, type Child } from './dom.js';
import { linkTo } from './place.js';
import { age, nameOf, STATES, WAITS } from './words.js';

type Names = Pick<Row, 'kind' | 'operation' | 'scope' | 'key'>;

/** A finished record no longer holds its key, so the page remembers what it has seen, by id. */
const seen = new Map<string, Names>();

export function withNames<Shown extends Names & { id: string }>(record: Shown): Shown {
  const { id, kind, operation, scope, key } = record;
  if (key !== '') seen.set(id, { kind, operation, scope, key });
  return { ...record, ...seen.get(id) };
}

function troubleOf({ unreadable, stepsInDoubt, error }: Row): string | undefined {
  const doubt = stepsInDoubt.length > 0 && `In doubt: ${stepsInDoubt.join(', ')}`;
  return unreadable ?? ([doubt, error].filter(Boolean).join(' · ') || undefined);
}

function cell(name: string, ...children: Child[]): HTMLElement {
  return h('td', { class: name }, ...children);
}

function line(row: Row): HTMLElement {
  const { id, scope, state, waitsFor, handler, ageMs } = row;
  const trouble = troubleOf(row);
  return h(
    'tr',
    {},
    cell(
      'key',
      id ? h('a', { href: linkTo({ record: id }) }, nameOf(row)) : nameOf(row),
      scope !== '' && h('small', {}, `Scope ${scope}`),
    ),
    cell('handler', handler, trouble !== undefined && h('small', {}, trouble)),
    cell('state', badge(state === 'unknown' && waitsFor ? WAITS[waitsFor] : STATES[state])),
    cell('age', ageMs !== undefined && age(ageMs)),
  );
}

export function table(rows: Row[]): HTMLElement {
  const heads = ['Key', 'Handler', 'State', 'Age'].map((title) =>
    h('th', { scope: 'col', class: title.toLowerCase() }, title),
  );
  return h(
    'table',
    {},
    h('thead', {}, h('tr', {}, ...heads)),
    h('tbody', {}, ...rows.map(withNames).map(line)),
  );
}

export function nothing(title: string, detail: string): HTMLElement {
  return h('div', { class: 'nothing' }, h('strong', {}, title), h('p', {}, detail));
}
