// What the run and its app processes agree on.
import type { RecordReport } from 'nestjs-idempotency-keys';
import type { Store } from '../test/faults/stores.js';
import type { Sabotage } from './sabotage.js';

export interface Times {
  readonly leaseMs: number;
  readonly storeTimeoutMs: number;
  readonly recoveryIntervalMs: number;
  readonly shutdownTimeoutMs: number;
}

/** What the handler does: one charge, one row in a transaction, or a checkout in steps. */
export type Work = 'plain' | 'transaction' | 'steps';

export interface AppSetup {
  readonly platform: 'express' | 'fastify';
  readonly store: Store;
  readonly ledger: string;
  readonly work: Work;
  readonly times: Times;
  readonly sabotage: Sabotage | undefined;
  readonly hasShutdownHooks: boolean;
}

export interface Order {
  readonly workMs: number;
  /** The charge is tried and the card is refused, which is a result like any other. */
  readonly declined: boolean;
  /** Each attempt at a checkout may throw at random. */
  readonly flaky?: boolean;
}

/**
 * What befalls one attempt. It travels in a header, so it is no part of the payload.
 * - `busy`: fails before its effect, and allows a retry.
 * - `error`: fails after its effect.
 * - `hold`: has its effect, then waits to be let go.
 * - `hold-busy`: waits to be let go, then fails like `busy`.
 */
export type Mishap = 'busy' | 'error' | 'hold' | 'hold-busy';

export type StepName = 'order' | 'charge' | 'courier' | 'receipt' | 'undo';

/** A line of the ledger, a row of the table or an act of a provider. No two share an id. */
export interface Effect {
  readonly key: string;
  readonly id: string;
  readonly declined: boolean;
  /** Set in a checkout. */
  readonly step?: StepName;
}

/** `key` names the checkout, and `stepKey` is the key that the module gave to the step. */
export type ProviderCall =
  | { action: 'begin'; key: string }
  | { action: 'act'; key: string; step: StepName; stepKey: string; declined: boolean }
  | { action: 'look up'; stepKey: string };

export interface ProviderAnswer {
  readonly callNumber: number;
  readonly effect: Effect | undefined;
}

/** What the run tells an app process. */
export type RunMessage =
  { letGo: string } | { measureHeap: true } | { isCutOff: boolean } | ProviderAnswer;

/** What an app process tells the run. */
export type AppMessage =
  | { listening: string }
  | { holding: string }
  | { heapBytes: number }
  | { callNumber: number; call: ProviderCall };

export interface Reply {
  readonly status: number;
  readonly location: string | undefined;
  readonly body: string;
}

/** The one reply that describes an effect. */
export function replyTo({ key, id, declined }: Effect): Reply {
  const body = JSON.stringify({ key, charge: id });
  return { status: declined ? 402 : 201, location: `/charges/${id}`, body };
}

/** The reply to a checkout, which has no `Location`. */
export function checkoutReply(status: number, body: unknown): Reply {
  return { status, location: undefined, body: JSON.stringify(body) };
}

/** A reply as one string, so that replies can be compared and kept in a set. */
export function spell({ status, location, body }: Reply): string {
  return `${status} ${location} ${body}`;
}

export interface Inspection extends Pick<RecordReport, 'steps' | 'waitsFor'> {
  readonly state: RecordReport['state'] | 'absent';
  readonly revision?: string | undefined;
  /** The saved reply, spelled. */
  readonly saved?: string | undefined;
}

export interface UnknownPage {
  readonly records: { key: string; revision: string }[];
  readonly cursor?: string | undefined;
}

/** Without a reply, it frees the key. */
export interface Ruling {
  readonly key: string;
  readonly revision: string;
  readonly reply?: Reply | undefined;
}
