// Takes every change through the same stages: entry, confirmation, progress, notice.
import type { Change } from '../protocol.js';
import { consent, describePlan } from './confirmation.js';
import { Dialog } from './dialog.js';
import { banner, button, h } from './dom.js';
import { entryStage } from './entry.js';
import type { Form } from './forms.js';
import { refresh } from './loading.js';
import { announce, type Verb } from './notice.js';
import { carryOut, planOf, type Plan, type Report, type Subject } from './plan.js';
import { messageOf, nameOf, records } from './words.js';

/** All the records that a filter matches. */
export interface Selection {
  readonly name: string;
  read(report: Report, signal: AbortSignal): Promise<Subject[]>;
}

/** `what` is the change itself, or the forms in which the operator gives it. */
export function change(
  verb: Verb,
  target: Subject | Selection,
  what: Change | Form[],
  object = 'this record',
): void {
  const isBulk = 'read' in target;
  const dialog = isBulk
    ? new Dialog(`${verb} many records`, target.name)
    : new Dialog(`${verb} ${object}`, nameOf(target));
  const { signal } = dialog;
  const entry = Array.isArray(what) && entryStage(dialog, what, review);
  const back = entry && button('Back', () => dialog.show(entry));

  async function review(chosen: Change): Promise<void> {
    const report = dialog.showProgress('Checking…', 'Cancel');
    try {
      const subjects = isBulk ? await target.read(report, signal) : [target];
      confirm(await planOf(subjects, chosen, report, signal));
    } catch (error) {
      const problem = banner('bad', 'Nothing was changed.', h('p', {}, messageOf(error)));
      dialog.show(problem, dialog.buttons('Close', back));
    }
  }

  function confirm(plan: Plan): void {
    const count = plan.subjects.length;
    const description = describePlan(plan, isBulk);
    if (count === 0) return dialog.show(...description, dialog.buttons('Close', back));
    const label = isBulk ? `${verb} ${records(count)}` : verb;
    const [box, go] = consent(label, verb === 'Free' || verb === 'Erase', () => apply(plan));
    dialog.show(...description, box, dialog.buttons('Cancel', back, go));
  }

  async function apply(plan: Plan): Promise<void> {
    const report = dialog.showProgress('Working…', isBulk ? 'Stop' : 'Hide');
    const result = await carryOut(plan, report, signal);
    dialog.close();
    refresh();
    announce(verb, result, isBulk, (plan.change as { step?: string }).step);
  }

  if (entry) dialog.show(entry);
  else void review(what as Change);
}
