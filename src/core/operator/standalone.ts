import type { IdempotencyBackend } from '../backend.js';
import type { Log } from '../events.js';
import type { Framework } from '../framework.js';
import { DEFAULT_LIMITS, DEFAULT_POLICY, type Limits } from '../policy.js';
import { Runtime } from '../runtime.js';
import { Recovery } from '../steps/recovery.js';
import { Operator } from './operator.js';

function noWork(): never {
  throw new Error("Only the app can run a record's work.");
}

/** Only an attempt asks the framework anything, and without the app's methods none begins. */
const NO_FRAMEWORK: Framework = {
  hides: undefined,
  declineOf: noWork,
  errorFrom: noWork,
  exceptionFor: noWork,
  lastOf: noWork,
};

/** An operator outside any app. It does not start the backend, and does nothing in the background. */
export function standaloneOperator(
  backend: IdempotencyBackend,
  log: Log,
  limits: Partial<Limits> = {},
): Operator {
  const runtime = new Runtime(backend, { ...DEFAULT_LIMITS, ...limits }, NO_FRAMEWORK, log);
  return new Operator(runtime, new Recovery(runtime, DEFAULT_POLICY), DEFAULT_POLICY);
}
