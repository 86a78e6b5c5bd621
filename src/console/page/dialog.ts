import { button, fill, h, type Child } from './dom.js';

/** A modal dialog that goes through stages. Closing it aborts `signal`. */
export class Dialog {
  private readonly closing = new AbortController();
  readonly signal = this.closing.signal;
  private readonly stage = h('div', { class: 'stack' });
  private readonly heading: HTMLElement;
  private readonly element: HTMLDialogElement;

  constructor(title: string, subject: string) {
    this.heading = h('h2', { id: 'dialog-title', tabindex: '-1' }, title);
    const parts = [this.heading, h('p', { class: 'quiet subject' }, subject), this.stage];
    this.element = h('dialog', { 'aria-labelledby': this.heading.id }, ...parts);
    this.element.addEventListener('close', () => this.close());
    document.body.append(this.element);
    this.element.showModal();
  }

  /** The focus goes to the heading, where an Enter that was meant for the last stage does nothing. */
  show(...children: Child[]): void {
    fill(this.stage, ...children);
    this.heading.focus();
  }

  /** Returns a function that changes the text. */
  showProgress(text: string, exit: string): (text: string) => void {
    const status = h('p', { role: 'status' }, text);
    this.show(status, this.buttons(exit));
    return (next) => fill(status, next);
  }

  buttons(exit: string, ...others: Child[]): HTMLElement {
    const leave = button(exit, () => this.close());
    // The second click of a double click was aimed at what stood here before.
    leave.addEventListener(
      'click',
      (event) => event.detail > 1 && event.stopImmediatePropagation(),
      true,
    );
    return h('div', { class: 'actions end' }, leave, ...others);
  }

  close(): void {
    this.closing.abort();
    this.element.close();
    this.element.remove();
  }
}
