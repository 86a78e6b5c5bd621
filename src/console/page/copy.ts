import { button, h } from './dom.js';

/** Text with a button that copies it. */
export function copyable(what: string, text: string): HTMLElement {
  const shown = h('code', {}, text);

  async function copy(): Promise<void> {
    try {
      await navigator.clipboard.writeText(text);
      control.textContent = 'Copied';
    } catch {
      // A page on plain HTTP has no clipboard.
      getSelection()?.selectAllChildren(shown);
      control.textContent = 'Selected';
    }
  }

  const control = button('Copy', copy, { class: 'small', 'aria-label': `Copy ${what}` });
  control.addEventListener('blur', () => (control.textContent = 'Copy'));
  return h('span', { class: 'copyable' }, shown, control);
}
