import { AttemptController } from '../attempt-controller.js';
import type { UnfinishedRecord } from '../backend.js';
import { Call } from '../call.js';
import { clock, type Timer } from '../clock.js';
import { endOfTurn } from '../end-of-turn.js';
import { FAILURE } from '../ending.js';
import { subjectOf } from '../format/identity.js';
import { residueOf } from '../format/owner-token.js';
import { decodeValue } from '../format/stored-form.js';
import { Grant } from '../grant.js';
import type { Journal } from '../journal.js';
import { Found } from '../operator/found.js';
import { Notices } from '../operator/notices.js';
import type { Policy } from '../policy.js';
import type { Runtime } from '../runtime.js';
import type { WayIn } from '../way-in.js';

const MAX_AT_ONCE = 10;
const PAGE_SIZE = 100;
/** A look ends after this many pages and records that gave no work. The next goes on from there. */
const MAX_PASSED_OVER = 1000;
/** The pause before such a look goes on: at least this long, and this many times what it took. */
const MIN_REST_MS = 1000;
const REST_FACTOR = 10;
/** The wait after a failed recovery doubles, up to this many intervals. */
const MAX_BACKOFF = 32;

/** A lapsed record of work in steps. */
export interface Lapsed {
  readonly id: string;
  readonly record: UnfinishedRecord;
  readonly journal: Journal;
}

/** Resolves to the error of an attempt that left its record unfinished, and else to how it went. */
export type Resumption = 'finished' | 'changed' | { readonly error: unknown };

type Job = (onHang: () => void) => Promise<unknown>;

/** Looks for lapsed records. It finishes work in steps, and leaves the others to `Notices`. */
export class Recovery {
  /** The app's `@Resumable()` methods, by name. */
  readonly methods = new Map<string, (args: unknown[]) => unknown>();
  /** By `origin`, since a function cannot be stored with a record. */
  private readonly allowRetries = new Map<string | undefined, Policy['allowRetry']>();
  private readonly running = new Set<object>();
  private readonly notices: Notices;
  private onRoom: (() => void) | undefined;
  private cursor: string | undefined;
  private timer: Timer | undefined;
  private stopped = false;

  constructor(
    private readonly runtime: Runtime,
    private readonly policy: Policy,
  ) {
    this.notices = new Notices(runtime, policy);
  }

  addRoute(origin: string, allowRetry: Policy['allowRetry']): void {
    // Two classes may have one name, and then both must agree that nothing has happened.
    const other = this.allowRetries.get(origin);
    const both: typeof allowRetry = (error) => other!(error) && allowRetry(error);
    this.allowRetries.set(origin, other ? both : allowRetry);
  }

  start(): void {
    if (this.stopped) return;
    this.notices.start();
    this.lookAfter(Infinity);
  }

  /** Begins nothing more. Shutdown waits for what has begun. */
  stop(): void {
    this.stopped = true;
    this.notices.stop();
    clock.cancel(this.timer);
  }

  /** Takes the record over, unless it has changed since it was read, and calls its method. */
  async resume(lapsed: Lapsed, onHang?: () => void): Promise<Resumption> {
    const { runtime } = this;
    // Shutdown waits from before the takeover.
    runtime.unsettled.add(lapsed);
    try {
      const grant = await this.takeOver(lapsed);
      return grant ? await this.callMethod(grant, onHang) : 'changed';
    } finally {
      runtime.unsettled.delete(lapsed);
    }
  }

  /** No pause is longer than `recoveryIntervalMs`. */
  private lookAfter(pauseMs: number): void {
    if (this.stopped) return;
    const { limits, events } = this.runtime;
    const lookAndGoOn = async (): Promise<void> => {
      const startedAt = clock.now();
      try {
        await this.look();
      } catch (error) {
        events.warnOf('The look for lapsed records failed', error);
        return this.lookAfter(Infinity);
      }
      const restMs = Math.max(MIN_REST_MS, REST_FACTOR * (clock.now() - startedAt));
      this.lookAfter(this.cursor === undefined ? Infinity : restMs);
    };
    clock.cancel(this.timer);
    const delayMs = Math.min(pauseMs, limits.recoveryIntervalMs);
    this.timer = clock.after(delayMs, () => void lookAndGoOn()).unref();
  }

  private async look(): Promise<void> {
    const { runtime } = this;
    for (let passedOver = 0; passedOver < MAX_PASSED_OVER; passedOver++) {
      const page = await runtime.inTime(runtime.backend.listLapsed(PAGE_SIZE, this.cursor));
      const lapsed = page.records.map((record) => new Found(runtime.keyring, record));
      await this.notices.examine(lapsed);
      for (const found of lapsed) {
        const job = this.jobFor(found);
        if (!job) passedOver++;
        while (job && this.running.size >= MAX_AT_ONCE) {
          await new Promise<void>((resolve) => (this.onRoom = resolve));
          // On the memory backend nothing else would give requests a turn.
          await endOfTurn();
        }
        if (this.stopped) return;
        if (job) this.launch(job);
      }
      this.cursor = page.cursor;
      if (this.cursor === undefined || this.stopped) return;
    }
  }

  private jobFor(found: Found<UnfinishedRecord>): Job | undefined {
    const { runtime } = this;
    const { record } = found;
    if (this.methods.size === 0 || residueOf(record.owner) !== 'steps') return undefined;
    if (found.unreadable) return undefined;
    const { id, journal } = found;
    if (journal.steps.size === 0) {
      // Its attempt died before anything happened.
      const revision = { owner: record.owner, finished: false };
      return () => runtime.inTime(runtime.backend.resolve(id, revision));
    }
    const { method, recoveries, recoveredAtMs } = journal;
    if (journal.waitsFor(record.ageMs) !== 'recovery' || !this.methods.has(method!.name)) {
      return undefined;
    }
    const backoffMs = runtime.limits.recoveryIntervalMs * Math.min(2 ** recoveries, MAX_BACKOFF);
    if (recoveries > 0 && record.ageMs < recoveredAtMs + backoffMs) return undefined;
    return (onHang) => this.resume({ id, record, journal }, onHang);
  }

  /** Work that has hung past its lease gives up its place, so that it cannot starve the rest. */
  private launch(job: Job): void {
    const leave = (): void => {
      this.running.delete(job);
      this.onRoom?.();
    };
    this.running.add(job);
    job(leave)
      .catch((error: unknown) => this.runtime.events.warnOf('A recovery could not start', error))
      .finally(leave);
  }

  private async takeOver({ id, record, journal }: Lapsed): Promise<Grant | undefined> {
    const stored = journal.method!.policy;
    const allowRetry = this.allowRetries.get(stored.origin) ?? this.policy.allowRetry;
    const policy = { ...this.policy, ...stored, allowRetry, steps: true };
    const call = new Call(subjectOf(record.label), policy, record.fingerprint);
    // Read again, because the record may have waited for its place, and its age must be current.
    const current = await this.runtime.read(id);
    if (current?.owner !== record.owner || current.result) return undefined;
    const grant = new Grant(this.runtime, call, id, current);
    return (await grant.takeOver()) ? grant : undefined;
  }

  private async callMethod(grant: Grant, onHang?: () => void): Promise<Resumption> {
    const { events, framework } = this.runtime;
    const { name, text, attemptAt } = grant.journal.method!;
    const way: Pick<WayIn, 'kindOf' | 'refuse'> = {
      kindOf: (error) => (framework.declineOf(error) ? 'decline' : 'failure'),
      refuse: (refusal) => Promise.reject(framework.exceptionFor(refusal)),
    };
    const controller = new AttemptController(grant, way);
    if (onHang) controller.signal.addEventListener('abort', onHang);
    events.emit('resumed', grant.call);
    let error: unknown;
    try {
      await controller.enter(async (attempt) => {
        // Durable first, so that a record backs off even if its method kills the process.
        await controller.writer.write({ type: 'recovery', atMs: grant.ageMs });
        const args = decodeValue(text) as unknown[];
        return this.methods.get(name)!(args.toSpliced(attemptAt, 0, attempt));
      });
    } catch (thrown) {
      error = thrown;
    }
    // Nobody is there to answer, so only the method's own result can finish the record.
    await controller.end(FAILURE);
    if (controller.ending === 'method') return 'finished';
    return { error: framework.exceptionFor({ kind: 'unknown', cause: error }) };
  }
}
