import { clock, inBackground, Timeout } from './clock.js';

/** Unsetting `task` cancels it. */
export interface Deadline {
  readonly dueAt: number;
  task: (() => void) | undefined;
  next: Deadline | undefined;
}

/** Deadlines with equal delays fall due in the order in which they came, so none needs sorting. */
interface Lane {
  readonly delayMs: number;
  /** A lane's timer may never fire once this has changed, so later deadlines get a new lane. */
  readonly source: unknown;
  first: Deadline;
  last: Deadline;
}

/**
 * Timers for what nearly always ends in time, as a backend call or work within its lease does. A
 * timer of Node's for each shows in the benchmark, so all with one delay share one.
 */
export class Deadlines {
  private readonly lanes = new Map<number, Lane>();

  /** The task runs in no request's context, and does not keep the process alive. */
  add(delayMs: number, task: () => void): Deadline {
    const deadline = { dueAt: clock.now() + delayMs, task, next: undefined };
    const lane = this.lanes.get(delayMs);
    const source = clock.source();
    if (lane && lane.source === source) {
      lane.last = lane.last.next = deadline;
      dropCancelled(lane);
    } else this.open({ delayMs, source, first: deadline, last: deadline });
    return deadline;
  }

  /** Rejects with `Timeout` if the backend takes longer than `limitMs`. The call itself goes on. */
  within<T>(limitMs: number, call: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const deadline = this.add(limitMs, () => reject(Timeout.of('The backend', limitMs)));
      call.then(
        (answer) => ((deadline.task = undefined), resolve(answer)),
        (error) => ((deadline.task = undefined), reject(error)),
      );
    });
  }

  private open(lane: Lane): void {
    this.lanes.set(lane.delayMs, lane);
    inBackground(lane.delayMs, () => this.visit(lane));
  }

  private visit(lane: Lane): void {
    const now = clock.now();
    for (dropCancelled(lane); lane.first.task; dropCancelled(lane)) {
      const { dueAt, task } = lane.first;
      if (dueAt > now) return void inBackground(Math.ceil(dueAt - now), () => this.visit(lane));
      lane.first.task = undefined;
      task();
    }
    if (this.lanes.get(lane.delayMs) === lane) this.lanes.delete(lane.delayMs);
  }
}

/** Leaves the last one, so that a lane is never empty. */
function dropCancelled(lane: Lane): void {
  for (let { first } = lane; !first.task && first.next; { first } = lane) {
    lane.first = first.next;
    // Otherwise one that has grown old would keep all later ones from being collected young.
    first.next = undefined;
  }
}
