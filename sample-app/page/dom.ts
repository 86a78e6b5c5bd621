export function byId<Found extends HTMLElement = HTMLElement>(id: string): Found {
  return document.getElementById(id) as Found;
}

/** Makes an element. Strings among its children become text, never markup. */
export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]>,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A list item: a title with small print under it, and something at its end. */
export function row(title: string, details: (Node | string)[], end: Node): HTMLElement {
  const text = element('div', {}, element('strong', {}, title), element('small', {}, ...details));
  return element('li', {}, text, end);
}

export type Tone = 'good' | 'bad' | 'waiting' | 'replay' | 'plain';

export function badge(tone: Tone, text: string, tag: 'span' | 'li' = 'span'): HTMLElement {
  return element(tag, { className: `badge ${tone}` }, text);
}

export function announce(id: string, tone: Tone, text: string): void {
  const target = byId(id);
  target.className = `notice ${tone}`;
  // A screen reader would read equal text out again.
  if (target.textContent !== text) target.textContent = text;
}
