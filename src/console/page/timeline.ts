import type { StepReport } from '../../core/operator/report.js';
import { change } from './change.js';
import { badge, button, code, h, json, type Tone } from './dom.js';
import { stepForms } from './forms.js';
import type { Subject } from './plan.js';

const STEP_STATES: Record<StepReport['state'], [string, Tone]> = {
  running: ['Running', 'info'],
  done: ['Done', 'good'],
  declined: ['Declined', 'bad'],
  skipped: ['Skipped', 'plain'],
  'in-doubt': ['In doubt', 'warn'],
  'not-run': ['Will run again', 'plain'],
  'not-kept': ['Result not kept', 'warn'],
};

function item(step: StepReport, subject: Subject | undefined): HTMLElement {
  const { name, state, value, status, body, error } = step;
  const [label, tone] = STEP_STATES[state];
  const resolve =
    subject &&
    state !== 'done' &&
    button(
      'Resolve step',
      () => change('Resolve', subject, stepForms(name), `the step '${name}'`),
      {
        class: state === 'in-doubt' ? 'primary small' : 'small',
        'aria-label': `Resolve step ${name}`,
      },
    );
  return h(
    'li',
    { class: tone },
    h(
      'div',
      { class: 'actions' },
      h('strong', {}, name),
      badge([status ? `${label} with ${status}` : label, tone]),
      resolve,
    ),
    error !== undefined && h('p', {}, error),
    value !== undefined && code(json(value)),
    !!body && code(body),
  );
}

/** Without a subject, the steps cannot be settled. */
export function timeline(steps: readonly StepReport[], subject?: Subject): HTMLElement {
  if (steps.length === 0) return h('p', { class: 'quiet' }, 'No step has begun.');
  return h('ol', { class: 'timeline' }, ...steps.map((step) => item(step, subject)));
}
