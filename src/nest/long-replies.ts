import { from, Observable, Subject, takeUntil } from 'rxjs';
import { sizeOf } from './messages/sizes.js';

const TOO_LONG =
  "The handler's Observable has outgrown maxResponseBytes. On GraphQL, in a transaction, in steps or after a timeout, its values cannot go out before its end. Raise that option, or emit less.";

/** Measures a growing list of values. A single one is in memory anyway, and is not measured. */
export class ReplyMeter {
  isOver = false;
  private bytes = 0;
  private measured = 0;

  constructor(private readonly maxBytes: number) {}

  exceeds(values: readonly unknown[]): boolean {
    if (this.isOver || values.length < 2) return this.isOver;
    while (this.measured < values.length) this.bytes += sizeOf(values[this.measured++]);
    return (this.isOver = this.bytes > this.maxBytes);
  }
}

/**
 * Runs an Observable to its end, and resolves to one with the same values. If they outgrow
 * `maxBytes` first, it resolves at once to one that also passes on the rest, provided that
 * `mayPassOn` allows it. Otherwise it stops the source and rejects.
 */
export function collect(
  source: Observable<unknown>,
  maxBytes: number,
  mayPassOn: () => boolean,
): Promise<Observable<unknown>> {
  const meter = new ReplyMeter(maxBytes);
  const values: unknown[] = [];
  const rest = new Subject<unknown>();
  const stop = new Subject<void>();
  const passingOn = new Observable((subscriber) => {
    for (const value of values.splice(0)) subscriber.next(value);
    subscriber.add(() => stop.next());
    return rest.subscribe(subscriber);
  });

  return new Promise((resolve, reject) => {
    source.pipe(takeUntil(stop)).subscribe({
      next(value) {
        if (rest.observed) return rest.next(value);
        values.push(value);
        if (!meter.exceeds(values)) return;
        if (mayPassOn()) return resolve(passingOn);
        reject(new Error(TOO_LONG));
        stop.next();
      },
      error(error: unknown) {
        reject(error);
        rest.error(error);
      },
      complete() {
        resolve(from(values));
        rest.complete();
      },
    });
  });
}
