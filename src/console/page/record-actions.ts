import type { PlainReport } from '../../core/operator/plain-report.js';
import { change } from './change.js';
import { button, h, type Child } from './dom.js';
import { replyForm, valueForm, type Form, type SavedReply } from './forms.js';

/** A record whose result was not kept may not tell how its call came in. */
function formsFor({ kind, result }: PlainReport): Form[] {
  if (kind === 'http') return [replyForm(result as SavedReply | undefined)];
  return kind || result ? [valueForm(result?.value)] : [replyForm(), valueForm()];
}

function adviceOn({ state, waitsFor, steps }: PlainReport): string {
  if (state === 'in-progress') return 'Its owner is alive, so nothing can be changed yet.';
  if (state === 'finished') return 'Every retry gets the saved result.';
  if (state === 'not-kept')
    return 'The work did run, and retries get a 410. Freeing it would repeat the effect.';
  if (state === 'unreadable')
    return 'Look for the cause first: a missing encryption key, or an older release.';
  if (waitsFor === 'recovery') return 'A replica will finish it. If it stays, its error says why.';
  if (waitsFor === 'retry')
    return "The client's next retry goes on with it, and may come at any moment.";
  return steps?.length
    ? 'Make sure that its owner is gone, ask the provider, and resolve the stuck step below.'
    : 'Make sure that its owner is gone, and ask the provider. Resolve it if the work took effect, and free it if not.';
}

export function recordActions(record: PlainReport, isInApp: boolean): Child[] {
  const { state, resumable, steps = [] } = record;
  const advice = h('p', {}, adviceOn(record));
  if (state === 'in-progress') return [advice];
  const isResumable = resumable !== undefined && steps.length > 0;
  const isFinished = state === 'finished';
  const actions = h(
    'div',
    { class: 'actions' },
    isResumable && isInApp && button('Resume', () => change('Resume', record, 'resume')),
    isFinished
      ? button('Replace result', () =>
          change('Replace', record, formsFor(record), 'the saved result'),
        )
      : button(
          steps.length > 0 ? 'Resolve whole record' : 'Resolve',
          () => change('Resolve', record, formsFor(record)),
          {
            class: steps.length === 0 && 'primary',
          },
        ),
    !isFinished &&
      button('Free', () => change('Free', record, { free: true }), { class: 'danger' }),
    button('Erase', () => change('Erase', record, { erase: true }), { class: 'danger' }),
  );
  const elsewhere = h('small', {}, 'Only a console inside the app can resume it at once.');
  return [advice, actions, isResumable && !isInApp && elsewhere];
}
