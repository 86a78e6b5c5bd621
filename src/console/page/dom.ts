export type Child = Node | string | false | undefined;

type Tags = HTMLElementTagNameMap;
type Attributes = Record<string, string | boolean | undefined>;

/** Strings become text nodes. Nothing on the page is parsed as markup. */
export function fill(parent: Element, ...children: Child[]): void {
  parent.replaceChildren(...children.filter((child) => child !== false && child !== undefined));
}

export function h<Tag extends keyof Tags>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): Tags[Tag] {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'string') element.setAttribute(name, value);
    else if (value) element.setAttribute(name, '');
  }
  fill(element, ...children);
  return element;
}

export function button(
  label: string,
  action: () => unknown,
  attributes: Attributes = {},
): HTMLButtonElement {
  const element = h('button', { type: 'button', ...attributes }, label);
  element.addEventListener('click', () => void action());
  return element;
}

export function form(
  attributes: Attributes,
  submit: () => unknown,
  ...children: Child[]
): HTMLFormElement {
  const element = h('form', { autocomplete: 'off', ...attributes }, ...children);
  element.addEventListener('submit', (event) => {
    event.preventDefault();
    void submit();
  });
  return element;
}

let fields = 0;

export function field(label: string, control: HTMLElement, hint?: string): HTMLElement {
  control.id = `field-${++fields}`;
  const help = hint !== undefined && h('small', { id: `${control.id}-hint` }, hint);
  if (help) control.setAttribute('aria-describedby', help.id);
  return h('div', { class: 'field' }, h('label', { for: control.id }, label), control, help);
}

export function select(options: [value: string, label: string][], chosen = ''): HTMLSelectElement {
  const items = options.map(([value, label]) =>
    h('option', { value, selected: value === chosen }, label),
  );
  return h('select', {}, ...items);
}

/** A short value on one line, and a long one indented. */
export function json(value: unknown): string {
  const line = JSON.stringify(value) ?? '';
  return line.length <= 60 ? line : JSON.stringify(value, null, 2);
}

/** A block of code. It may scroll, so the keyboard must reach it. */
export function code(value: unknown): HTMLElement {
  return h('pre', { tabindex: '0' }, typeof value === 'string' ? value : json(value));
}

export type Tone = 'good' | 'warn' | 'bad' | 'info' | 'plain';

export function badge([label, tone]: readonly [string, Tone]): HTMLElement {
  return h('span', { class: `badge ${tone}` }, label);
}

export function banner(tone: Tone, title: string, ...details: Child[]): HTMLElement {
  const role = tone === 'bad' ? 'alert' : undefined;
  return h('div', { class: `banner ${tone}`, role }, h('strong', {}, title), ...details);
}

export function card(title: string, ...children: Child[]): HTMLElement {
  return h('section', { class: 'card' }, h('h3', {}, title), ...children);
}

export function viewTitle(...children: Child[]): HTMLElement {
  return h('h2', { tabindex: '-1' }, ...children);
}
