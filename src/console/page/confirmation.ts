import type { Change } from '../protocol.js';
import { banner, button, code, h, json, type Child } from './dom.js';
import type { Groups, Plan } from './plan.js';
import { records } from './words.js';

/** Each sentence with the keys that it holds for, unless the whole is about one record. */
export function grouped(groups: Groups, isBulk: boolean): HTMLElement[] {
  return [...groups].flatMap(([sentence, names]) => {
    const text = h('p', {}, sentence);
    if (!isBulk) return [text];
    const title = h('summary', {}, records(names.length));
    return [text, h('details', { open: names.length <= 3 }, title, code(names.join('\n')))];
  });
}

function given(change: Change): Child {
  if (change === 'resume') return false;
  if ('value' in change) return code(json(change.value));
  if (!('status' in change)) return false;
  const { status, body } = change;
  const headers = Object.entries(('headers' in change && change.headers) || {});
  const head = [status, ...headers.map(([name, value]) => `${name}: ${String(value)}`)];
  const text = typeof body === 'string' ? body : json(body);
  return code(`${head.join('\n')}\n\n${text}`.trim());
}

export function describePlan(plan: Plan, isBulk: boolean): Child[] {
  const { effects, warnings, obstacles, change } = plan;
  const leftAlone = isBulk ? 'These will be left alone' : 'This cannot be done';
  if (effects.size + obstacles.size === 0) return [h('p', {}, 'No record matches any more.')];
  return [
    effects.size > 0 && banner('info', 'What will happen', ...grouped(effects, isBulk)),
    effects.size > 0 && given(change),
    warnings.size > 0 && banner('bad', 'Take care', ...grouped(warnings, isBulk)),
    obstacles.size > 0 && banner('warn', leftAlone, ...grouped(obstacles, isBulk)),
  ];
}

/** The button needs the box ticked first, so no double click or second Enter can confirm. */
export function consent(
  label: string,
  isDangerous: boolean,
  confirm: () => unknown,
): [box: HTMLElement, button: HTMLElement] {
  const box = h('input', { type: 'checkbox' });
  const go = button(label, confirm, {
    class: isDangerous ? 'primary danger' : 'primary',
    disabled: true,
  });
  box.addEventListener('change', () => (go.disabled = !box.checked));
  return [h('label', { class: 'choice' }, box, 'I have checked this. It cannot be undone.'), go];
}
