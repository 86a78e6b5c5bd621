import type { Stats } from '../../core/operator/stats.js';
import { ask } from './api.js';
import { button, fill, h, type Child } from './dom.js';
import { linkToList, listView } from './list.js';
import { refresh } from './loading.js';
import { notice } from './notice.js';
import { here } from './place.js';
import { recordView } from './record.js';
import { searchView } from './search.js';
import { noSummary, summary } from './summary.js';

const counts = h('section', { class: 'stack', 'aria-label': 'Counts' }, ...summary());
const readAt = h('small');
const view = h('div', { class: 'stack' });
let stats: Promise<Stats | undefined>;

async function showCounts(fresh: boolean): Promise<void> {
  const asked = ask('stats', { fresh });
  const own = (stats = asked.catch(() => undefined));
  fill(readAt, 'Counting…');
  const [shown, answer] = [await asked.then(summary, noSummary), await own];
  if (own !== stats) return;
  fill(counts, ...shown);
  fill(
    readAt,
    answer && `As of ${new Date(Date.now() - answer.countedMsAgo).toLocaleTimeString()}`,
  );
}

function currentView(): Child[] {
  const place = here();
  const back = h('a', { href: linkToList(), class: 'back' }, '← Unknown records');
  if (place.record) return [back, ...recordView(place.record)];
  if (place.search || place.key) return [back, ...searchView(place)];
  return listView(place, stats);
}

/** The page never reads by itself, so that nothing moves under a person who is about to click. */
function show(fresh: boolean): void {
  const hadFocus = view.contains(document.activeElement);
  void showCounts(fresh);
  fill(notice);
  fill(view, ...currentView());
  if (hadFocus) view.querySelector('h2')?.focus({ preventScroll: true });
}

fill(
  document.body,
  h(
    'header',
    {},
    h('h1', {}, h('a', { href: '#' }, 'Idempotency console')),
    h('div', { class: 'actions' }, readAt, button('Refresh', refresh)),
  ),
  h('main', { class: 'stack' }, counts, notice, view),
);
addEventListener('refresh', () => show(true));
addEventListener('hashchange', () => {
  // Back or Forward would leave a dialog open over a record that it is not about.
  document.querySelector('dialog')?.close();
  show(false);
  scrollTo(0, 0);
});
show(false);
