import { banner, button, fill, h, type Child } from './dom.js';
import { messageOf } from './words.js';

const latest = new WeakMap<Element, unknown>();

/** Fills `area` with what `render` gives, or with why it failed. A later call wins. */
export async function load(area: HTMLElement, render: () => Promise<Child[]>): Promise<void> {
  latest.set(area, render);
  const hadFocus = area.contains(document.activeElement);
  fill(area, h('p', { class: 'quiet loading' }, 'Loading…'));
  // The button that asked for this has just gone.
  if (hadFocus) {
    area.tabIndex = -1;
    area.focus();
  }
  const children = await render().catch((error: unknown) => [
    banner(
      'bad',
      'This could not be loaded.',
      h('p', {}, messageOf(error)),
      button('Try again', refresh),
    ),
  ]);
  if (latest.get(area) === render) fill(area, ...children);
}

/** Asks the page to read everything anew. */
export function refresh(): void {
  dispatchEvent(new Event('refresh'));
}
