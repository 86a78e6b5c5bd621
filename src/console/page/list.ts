import type { RecordFilter } from '../../core/operator/listing.js';
import type { Stats } from '../../core/operator/stats.js';
import type { Row } from '../protocol.js';
import { ask } from './api.js';
import { bulkActions } from './bulk.js';
import { button, field, h, select, viewTitle, type Child } from './dom.js';
import { load } from './loading.js';
import { filterAt, linkTo, type Place } from './place.js';
import { searchPanel } from './search.js';
import { nothing, table } from './table.js';
import { number, WAITS } from './words.js';

const PAGE_SIZE = 25;
const AGES: [string, string][] = [
  ['', 'Any age'],
  ['300000', '5 minutes'],
  ['3600000', '1 hour'],
  ['86400000', '1 day'],
];

/** The last filter's link, and the cursor of each page after the first. Kept for the way back. */
let position = { link: '#', cursors: [] as string[] };

export function linkToList(): string {
  return position.link;
}

async function readPage(filter: RecordFilter, start?: string): Promise<[Row[], string?]> {
  const rows: Row[] = [];
  let cursor = start;
  // Under a filter, the server may give a short page and a cursor.
  do {
    const page = await ask('list', { filter, limit: PAGE_SIZE - rows.length, cursor });
    rows.push(...page.rows);
    ({ cursor } = page);
  } while (cursor !== undefined && rows.length < PAGE_SIZE);
  return [rows, cursor];
}

function emptyList(filter: RecordFilter, page: number): HTMLElement {
  if (page > 1) return nothing('No more records', 'The list ends on an earlier page.');
  return Object.values(filter).some((value) => value !== undefined)
    ? nothing('No record matches', 'Widen the filter to see the others.')
    : nothing('Nothing is stuck', 'No record has an unknown outcome.');
}

function showPage(area: HTMLElement, filter: RecordFilter, cursors: string[]): Promise<void> {
  position.cursors = cursors;
  return load(area, async () => {
    const [rows, next] = await readPage(filter, cursors.at(-1));
    const page = cursors.length + 1;
    const turn = (to: string[]): Promise<void> => showPage(area, filter, to);
    const pager = h(
      'nav',
      { class: 'actions', 'aria-label': 'Pages' },
      button('Previous', () => turn(cursors.slice(0, -1)), { disabled: page === 1 }),
      h('span', { class: 'quiet' }, `Page ${page}`),
      button('Next', () => turn([...cursors, next!]), { disabled: next === undefined }),
    );
    const isPaged = page > 1 || next !== undefined;
    if (rows.length === 0) return [emptyList(filter, page), isPaged && pager];
    return [table(rows), h('div', { class: 'foot' }, bulkActions(filter), isPaged && pager)];
  });
}

/** The counts may take long on a large store, so the list does not wait for them. */
function handlerChoice(
  chosen: string | undefined,
  stats: Promise<Stats | undefined>,
): HTMLSelectElement {
  const choice = select([['', 'All handlers']]);
  if (chosen) choice.add(new Option(chosen, chosen, true, true));
  void stats.then((counts) => {
    for (const { handler, unknown } of counts?.handlers ?? []) {
      // These two stand for records with no handler, or past the limit on handlers. No filter finds them.
      if (handler === '' || handler === '(other)') continue;
      const label = `${handler} (${number(unknown)})`;
      if (handler === chosen) choice.options[1]!.text = label;
      else choice.add(new Option(label, handler));
    }
  });
  return choice;
}

export function listView(place: Place, stats: Promise<Stats | undefined>): Child[] {
  const area = h('div');
  const handler = handlerChoice(place.handler, stats);
  const waits = Object.entries(WAITS).map(([value, [label]]): [string, string] => [value, label]);
  const waitsFor = select([['', 'Any state'], ...waits], place.waitsFor);
  const olderThan = select(AGES, place.olderThanMs);

  function show(): void {
    const chosen = {
      handler: handler.value,
      waitsFor: waitsFor.value,
      olderThanMs: olderThan.value,
    };
    const link = linkTo(chosen);
    if (link !== position.link) position = { link, cursors: [] };
    // Not a navigation, which would take the focus from the filter.
    history.replaceState(null, '', link);
    void showPage(area, filterAt(chosen), position.cursors);
  }

  const filters = h(
    'div',
    { class: 'fields filters' },
    field('Handler', handler),
    field('State', waitsFor),
    field('Older than', olderThan),
  );
  filters.addEventListener('change', show);
  show();
  return [
    searchPanel(place),
    h('section', { class: 'card' }, viewTitle('Unknown records'), filters, area),
  ];
}
