import type { CallerKind } from '../../core/format/identity.js';
import { ask } from './api.js';
import { field, form, h, select, viewTitle, type Child } from './dom.js';
import { load } from './loading.js';
import { go, type Place } from './place.js';
import { nothing, table } from './table.js';

const KINDS: [CallerKind, string][] = [
  ['http', 'HTTP request'],
  ['service', 'Service call'],
  ['graphql', 'GraphQL'],
  ['message', 'Message'],
];

function input(value: string | undefined, required = false): HTMLInputElement {
  return h('input', { value, required, spellcheck: 'false', autocapitalize: 'off' });
}

function findForm(place: Place): HTMLElement {
  const key = input(place.key, true);
  const scope = input(place.scope);
  const kind = select(KINDS, place.kind);
  const operation = input(place.operation);
  return form(
    { class: 'fields' },
    () => go({ key: key.value, scope: scope.value, kind: kind.value, operation: operation.value }),
    field('Key', key),
    field('Scope', scope, "The user's id, or the service call's scope"),
    field('Came in as', kind),
    field('Operation', operation, "A GraphQL field or a message's pattern"),
    h('button', {}, 'Find'),
  );
}

export function searchPanel(place: Place): HTMLElement {
  const text = input(place.search, true);
  return h(
    'section',
    { class: 'card search', role: 'search' },
    form(
      { class: 'inline' },
      () => go({ search: text.value }),
      field('Key or record id', text),
      h('button', {}, 'Search'),
    ),
    h(
      'details',
      { open: place.key !== undefined },
      h('summary', {}, 'Find a finished record by key and scope'),
      findForm(place),
    ),
  );
}

async function results({ search, key = '', scope = '', kind, operation }: Place): Promise<Child[]> {
  const rows = await (search === undefined
    ? ask('find', { key, scope, kind: kind as CallerKind, operation })
    : ask('search', { text: search }));
  if (rows.length > 0) return [table(rows)];
  const advice =
    search === undefined
      ? 'Check the scope and how the call came in. The record may also have expired, or been freed.'
      : 'A search takes a whole key or id. A record that has finished or is running also needs its scope.';
  return [nothing('No record found', advice)];
}

export function searchView(place: Place): Child[] {
  const area = h('div');
  void load(area, () => results(place));
  const title = viewTitle(`Results for ${place.search ?? place.key}`);
  return [searchPanel(place), h('section', { class: 'card' }, title, area)];
}
