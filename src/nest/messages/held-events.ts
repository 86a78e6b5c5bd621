import { sleep } from '../../core/clock.js';
import type { Runtime } from '../../core/runtime.js';
import { beforeUnheardSignal } from '../sigterm.js';
import type { MessageServer } from './delivery.js';

const MAX_BYTES = 64 * 1024 * 1024;
/** What an event counts for beside its payload: its context, its call and what Nest holds. */
const OVERHEAD_BYTES = 8 * 1024;
const PROBE_EVERY_MS = 100;

/** The reason that is reported for an event that is abandoned. */
export const SHUTDOWN = 'The app shut down while the event waited.';

export interface HeldEvent {
  /** The app ends now, and no broker has a copy. */
  abandon(): void;
}

const byRuntime = new WeakMap<Runtime, HeldEvents>();

/** One app's events that exist only in its memory. Bounds those that wait, and loses none silently. */
export class HeldEvents {
  isClosed = false;
  /** Each event with its size in bytes, which is 0 until it has had to wait. */
  private readonly events = new Map<HeldEvent, number>();
  /** The servers that have delivered any of these events. */
  private readonly servers = new Set<MessageServer>();
  private bytes = 0;
  private stopListening: (() => void) | undefined;
  private probe: Promise<boolean> | undefined;

  private constructor(private readonly runtime: Runtime) {}

  static of(runtime: Runtime): HeldEvents {
    if (!byRuntime.has(runtime)) byRuntime.set(runtime, new HeldEvents(runtime));
    return byRuntime.get(runtime)!;
  }

  /** Shutdown waits for the event from now on, as it does for an attempt. */
  add(event: HeldEvent, server?: MessageServer): void {
    if (server) this.servers.add(server);
    this.events.set(event, 0);
    if (this.runtime.backend.inProcess || this.isClosed) return;
    this.runtime.unsettled.add(event);
    this.stopListening ??= beforeUnheardSignal(() => this.closeWithServers());
  }

  /** Shutdown refuses new calls, but not the tries of an event that it is waiting for. */
  tryOut(event: HeldEvent, attempt: () => void): void {
    if (this.isClosed || !this.events.has(event)) attempt();
    else this.runtime.unsettled.runWork(attempt, undefined);
  }

  /** False if there is no room for the event to wait. */
  makeRoom(event: HeldEvent, measure: () => number): boolean {
    if (this.events.get(event)) return true;
    const bytes = OVERHEAD_BYTES + measure();
    if (this.bytes + bytes > MAX_BYTES) return false;
    this.add(event);
    this.events.set(event, bytes);
    this.bytes += bytes;
    return true;
  }

  delete(event: HeldEvent): void {
    this.bytes -= this.events.get(event) ?? 0;
    this.events.delete(event);
    this.runtime.unsettled.delete(event);
  }

  /**
   * Whether the store answers a read in a moment. All events share that read: thousands of claims
   * that fail would each have to be taken back later.
   */
  storeAnswers(id: string): Promise<boolean> {
    return (this.probe ??= sleep(PROBE_EVERY_MS)
      .then(() => this.runtime.read(id))
      .then(
        () => true,
        () => false,
      )
      .finally(() => (this.probe = undefined)));
  }

  /** Gives the events what is left of `shutdownTimeoutMs`, and then reports those that still wait. */
  async close(): Promise<void> {
    if (this.stopListening) await this.runtime.unsettled.close();
    this.stopListening?.();
    this.isClosed = true;
    for (const event of this.events.keys()) {
      this.delete(event);
      event.abandon();
    }
  }

  /** Without shutdown hooks nothing closes the servers, which would take events to the very end. */
  private async closeWithServers(): Promise<void> {
    const { unsettled } = this.runtime;
    // First, so that the requests that are under way get their replies.
    await unsettled.drain();
    const closing = Promise.allSettled(Array.from(this.servers, (server) => server.close()));
    // Counted and not awaited, so that `shutdownTimeoutMs` bounds it.
    unsettled.add(closing);
    void closing.then(() => unsettled.delete(closing));
    await this.close();
  }
}
