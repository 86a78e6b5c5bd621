import type { PlainReport } from '../../core/operator/plain-report.js';
import { ask } from './api.js';
import { copyable } from './copy.js';
import { card, field, form, h } from './dom.js';
import { load } from './loading.js';

function listOf({ derivedKeys }: PlainReport): HTMLElement {
  const items = Object.entries(derivedKeys).flatMap(([label, key]) => [
    h('dt', {}, label),
    h('dd', {}, copyable(`the key of ${label}`, key)),
  ]);
  return h('dl', { class: 'facts' }, ...items);
}

/** A record knows the names of its steps, but not what else its work passed to `deriveKey()`. */
export function derivedKeys(record: PlainReport): HTMLElement {
  const area = h('div', { 'aria-live': 'polite' }, listOf(record));
  const label = h('input', { required: true, spellcheck: 'false', autocapitalize: 'off' });
  const labels: string[] = [];

  function derive(): Promise<void> {
    labels.push(label.value);
    label.value = '';
    return load(area, async () => {
      const answer = await ask('inspect', { id: record.id, labels });
      if (!answer.record) throw new Error('The record has gone.');
      return [listOf(answer.record)];
    });
  }

  return card(
    'Derived keys',
    h('p', { class: 'quiet' }, 'Ask your providers about these keys.'),
    area,
    form(
      { class: 'inline' },
      derive,
      field('Label given to deriveKey()', label),
      h('button', {}, 'Derive'),
    ),
  );
}
