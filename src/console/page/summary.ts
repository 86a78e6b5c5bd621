import type { Stats } from '../../core/operator/stats.js';
import { banner, h, type Child } from './dom.js';
import { age, messageOf, number, WAITS } from './words.js';

function tile(label: string, value: string | undefined, isUrgent = false): HTMLElement {
  const attributes = { class: isUrgent ? 'tile urgent' : 'tile' };
  return h('div', attributes, h('dt', {}, label), h('dd', {}, value ?? '–'));
}

/** In place of the counts, since a 0 or an old count would read as good news. */
export function noSummary(error: unknown): Child[] {
  return [banner('bad', 'There are no counts.', h('p', {}, messageOf(error)))];
}

/** Shows dashes until the first stats have come. */
export function summary(stats?: Stats): Child[] {
  const waits = stats?.waitsFor;
  return [
    stats?.dataLoss !== undefined &&
      banner(
        'bad',
        'The store has lost records, so their work can run again.',
        h('p', {}, stats.dataLoss),
      ),
    h(
      'dl',
      { class: 'tiles' },
      tile('Unknown', stats && number(stats.unknown)),
      tile('Oldest', stats && (stats.unknown > 0 ? age(stats.oldestUnknownMs) : 'None')),
      tile(WAITS.operator[0], waits && number(waits.operator), !!waits?.operator),
      tile(WAITS.recovery[0], waits && number(waits.recovery)),
      tile(WAITS.retry[0], waits && number(waits.retry)),
    ),
  ];
}
