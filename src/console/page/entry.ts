import type { Resolution } from '../../core/operator/operator.js';
import type { Dialog } from './dialog.js';
import { banner, fill, form, h } from './dom.js';
import type { Form } from './forms.js';
import { messageOf } from './words.js';

/** The stage in which the operator chooses among `forms` and fills one in. */
export function entryStage(
  dialog: Dialog,
  forms: Form[],
  next: (resolution: Resolution) => unknown,
): HTMLElement {
  let chosen = forms[0]!;
  const fields = h('div', { class: 'stack' }, ...chosen.fields);
  const problem = h('div');

  function choice(each: Form): HTMLElement {
    const radio = h('input', { type: 'radio', name: 'form', checked: each === chosen });
    radio.addEventListener('change', () => {
      chosen = each;
      fill(fields, ...each.fields);
      fill(problem);
    });
    return h('label', { class: 'choice' }, radio, each.label);
  }

  function submit(): void {
    try {
      fill(problem);
      next(chosen.read());
    } catch (error) {
      fill(problem, banner('bad', messageOf(error)));
    }
  }

  return form(
    { class: 'stack' },
    submit,
    forms.length > 1 && h('fieldset', {}, h('legend', {}, 'Outcome'), ...forms.map(choice)),
    fields,
    problem,
    dialog.buttons('Cancel', h('button', { class: 'primary' }, 'Review')),
  );
}
