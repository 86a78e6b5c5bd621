import { HttpException } from '@nestjs/common';
import { latch } from '../../support/latch.js';
import type { Effect, Point, Question, Reply } from './checkout-app.js';

type Hook = (replica: string) => unknown;
export type Tally = Partial<Record<Effect, number>>;

/** These drop a repeat of a key. The courier and the mail server act on every call. */
const DROPS_REPEATS: Effect[] = ['order', 'undo', 'charge', 'stock'];

export function tally(effects: Effect[]): Tally {
  const counts: Tally = {};
  for (const effect of effects) counts[effect] = (counts[effect] ?? 0) + 1;
  return counts;
}

/** All that is outside the app, for one cart: what the app did there, and what happens to it. */
export class Providers {
  readonly visits: { point: Point; replica: string }[] = [];
  readonly calls: { effect: Effect; key: string; replica: string }[] = [];
  readonly effects: { effect: Effect; key: string }[] = [];
  lookups = 0;
  declinesCard = false;
  private readonly hooks = new Map<Point, Hook>();
  private readonly timeouts = new Map<Effect, (land: () => void) => void>();

  constructor(private readonly cart: string) {}

  /** The app waits for `hook` whenever it comes to the point, and throws what that throws. */
  at(point: Point, hook: Hook) {
    this.hooks.set(point, hook);
  }

  onceAt(point: Point, hook: Hook) {
    this.at(point, (replica) => {
      this.hooks.delete(point);
      return hook(replica);
    });
  }

  failOnceAt(point: Point, error: Error) {
    this.onceAt(point, () => Promise.reject(error));
  }

  /** Holds the first run that comes to the point. */
  holdAt(point: Point) {
    const [reached, ended] = [latch(), latch<Error | undefined>()];
    this.onceAt(point, async () => {
      reached.open();
      const error = await ended.opened;
      if (error) throw error;
    });
    return { reached: reached.opened, release: () => ended.open(undefined), fail: ended.open };
  }

  /** The next call times out. Resolves to a function that lets it have its effect after all. */
  timeOutOnce(effect: Effect) {
    return new Promise<() => void>((resolve) => this.timeouts.set(effect, resolve));
  }

  visitorsOf(point: Point) {
    return this.visits.filter((visit) => visit.point === point).map(({ replica }) => replica);
  }

  /** Also counts the calls that a provider dropped as repeats, or that were rolled back. */
  get callCounts() {
    return tally(this.calls.map(({ effect }) => effect));
  }

  async answer(replica: string, question: Question): Promise<Reply> {
    try {
      if (question.kind === 'call') return { value: this.call(replica, question) };
      if (question.kind === 'find') return { value: this.find(question) };
      this.visits.push({ point: question.point, replica });
      await this.hooks.get(question.point)?.(replica);
      return {};
    } catch (error) {
      const status = error instanceof HttpException ? error.getStatus() : undefined;
      return { error: { message: (error as Error).message, status } };
    }
  }

  private call(replica: string, { effect, key }: { effect: Effect; key: string }) {
    this.calls.push({ effect, key, replica });
    if (effect === 'charge' && this.declinesCard) throw new HttpException('Card declined', 402);
    const land = () => {
      if (!DROPS_REPEATS.includes(effect) || !this.has(key)) this.effects.push({ effect, key });
    };
    const onTimeout = this.timeouts.get(effect);
    if (this.timeouts.delete(effect)) {
      onTimeout!(land);
      throw new Error(`The ${effect} timed out`);
    }
    land();
    return `${effect} of ${this.cart}`;
  }

  private find({ effect, key }: { effect: Effect; key: string }) {
    this.lookups++;
    return this.has(key) ? `${effect} of ${this.cart}` : null;
  }

  private has(key: string) {
    return this.effects.some((each) => each.key === key);
  }
}
