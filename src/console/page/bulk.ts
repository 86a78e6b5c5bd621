import type { RecordFilter } from '../../core/operator/listing.js';
import type { Row } from '../protocol.js';
import { ask } from './api.js';
import { change, type Selection } from './change.js';
import { button, h } from './dom.js';
import { replyForm, stepForms, valueForm } from './forms.js';
import { age, records, WAITS } from './words.js';

function describe({ handler, waitsFor, olderThanMs }: RecordFilter): string {
  const parts = [
    handler,
    waitsFor && WAITS[waitsFor][0],
    olderThanMs && `older than ${age(olderThanMs)}`,
  ];
  const filter = parts.filter(Boolean).join(', ');
  return filter ? `All that match: ${filter}` : 'All unknown records, of every handler';
}

/** Read once, before the confirmation. A record that lapses after that is not among them. */
function matching(filter: RecordFilter): Selection {
  return {
    name: describe(filter),
    async read(report, signal) {
      const rows: Row[] = [];
      let cursor: string | undefined;
      do {
        const page = await ask('list', { filter, limit: 500, cursor });
        rows.push(...page.rows);
        ({ cursor } = page);
        report(`Found ${records(rows.length)}…`);
      } while (cursor !== undefined && !signal.aborted);
      return rows;
    },
  };
}

export function bulkActions(filter: RecordFilter): HTMLElement {
  const all = matching(filter);
  return h(
    'div',
    { class: 'actions', role: 'group', 'aria-label': 'All that match, on every page' },
    button('Resume all', () => change('Resume', all, 'resume')),
    button('Resolve all', () => change('Resolve', all, [replyForm(), valueForm(), ...stepForms()])),
    button('Free all', () => change('Free', all, { free: true }), { class: 'danger' }),
    button('Erase all', () => change('Erase', all, { erase: true }), { class: 'danger' }),
  );
}
