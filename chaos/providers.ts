import { randomUUID } from 'node:crypto';
import type { AppProcess } from './app-process.js';
import type { Effect, ProviderCall, StepName } from './protocol.js';
import { Tally } from './tally.js';

const DROPS_REPEATS: ReadonlySet<StepName> = new Set(['order', 'charge', 'undo']);

/** A call that has had its effect, and whose caller still waits for the answer. */
export interface HeldCall {
  readonly caller: AppProcess;
  answer(): void;
}

/** The services that a checkout calls. They live in the run's own process, which no fault hits. */
export class Providers {
  readonly effects: Effect[] = [];
  /** The checkouts whose first step has begun its work, with or without an effect. */
  readonly begun = new Set<string>();
  /** The calls that only a step in doubt makes. */
  readonly doubts = new Tally();
  private readonly firstByStepKey = new Map<string, Effect>();
  private readonly holds = new Map<string, (call: HeldCall) => void>();

  /** Holds back the answer to the next call that this step of this checkout makes. */
  hold(key: string, step: StepName): Promise<HeldCall> {
    return new Promise((resolve) => this.holds.set(`${key} ${step}`, resolve));
  }

  serve(call: ProviderCall, caller: AppProcess, answer: (effect?: Effect) => void): void {
    if (call.action === 'begin') {
      this.begun.add(call.key);
      return answer();
    }
    const first = this.firstByStepKey.get(call.stepKey);
    if (call.action === 'look up') {
      this.doubts.add(first ? 'lookup found it' : 'lookup found nothing');
      return answer(first);
    }

    const { key, step, declined, stepKey } = call;
    const isDropped = first !== undefined && DROPS_REPEATS.has(step);
    const effect = isDropped ? first : { key, id: randomUUID(), declined, step };
    if (isDropped) this.doubts.add('repeat dropped');
    else this.effects.push(effect);
    if (!first) this.firstByStepKey.set(stepKey, effect);

    const onHeld = this.holds.get(`${key} ${step}`);
    if (!onHeld) return answer(effect);
    this.holds.delete(`${key} ${step}`);
    onHeld({ caller, answer: () => answer(effect) });
  }
}
