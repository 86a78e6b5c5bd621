import type { ExecutionContext } from '@nestjs/common';
import type { IdempotencyBackend } from '../core/backend.js';
import { isEncryptionKey } from '../core/format/keyring.js';
import { A_CLASS } from '../core/format/typed.js';
import {
  A_BOOLEAN,
  A_FUNCTION,
  ANYTHING,
  hasMethods,
  LIFETIME_MS,
  oneOf,
  show,
  timerMs,
  TRANSACTION,
  wholeNumber,
  type OptionCheck,
} from '../core/option-checks.js';
import { DEFAULT_POLICY, type Limits, type Policy } from '../core/policy.js';

type Optional<Settings> = { [Name in keyof Settings]?: Settings[Name] | undefined };

/** Text or a number. `undefined` and `null` are accepted so that a lookup can be returned as it is. */
export type Name = string | number | bigint | { toHexString(): string } | null | undefined;

/** Reads something from a call, as guards have left it. */
type Reader<Value> = ((context: ExecutionContext) => Value | Promise<Value>) | undefined;

interface RequestSettings {
  /** Whose key it is. Default: the signed-in user. Returning nothing is an error. */
  scope: Reader<Name>;
  /** Takes the key from somewhere else than the header, such as a webhook's event id. */
  key: Reader<Name>;
  /** What must be equal in a retry, in place of the query, the body and the files. */
  payload: Reader<unknown>;
  /** With `false`, a request without a key runs unprotected. Default: `true`. */
  required: boolean;
  /** The header that carries the key. Default: `Idempotency-Key`. */
  header: string;
  /** The names of cookies that are stored and replayed. Default: none. */
  replayCookies: readonly string[];
  /** Names who consumes an event, so that two services never take each other's for duplicates. */
  consumer: string | undefined;
}

export interface RouteSettings extends Policy, RequestSettings {}

export interface IdempotencyModuleOptions extends Optional<
  Omit<Policy, 'transaction' | 'steps' | 'origin'> & RequestSettings & Limits
> {
  /** Where records live. Default: memory, which production refuses unless it is named here. */
  backend?: IdempotencyBackend | undefined;
}

/** The module's options, or `ttlMs` alone. */
export type Configuration = number | IdempotencyModuleOptions;

export type IdempotentOptions = Optional<Omit<RouteSettings, 'origin'>>;

export interface IdempotentCall extends Optional<Omit<Policy, 'origin'>> {
  /** Names the operation, so that two consumers of one message id never share a record. */
  scope: string;
  key: Name;
  /** What must be equal in a retry. */
  payload?: unknown;
}

export const DEFAULT_SETTINGS: RouteSettings = {
  ...DEFAULT_POLICY,
  scope: undefined,
  required: true,
  header: 'Idempotency-Key',
  key: undefined,
  payload: undefined,
  replayCookies: [],
  consumer: undefined,
};

/** The settings of `base`, each replaced by the one in `options` unless that is `undefined`. */
export function override<Settings extends object>(
  base: Settings,
  options: NoInfer<Optional<Settings>>,
): Settings {
  const settings = { ...base };
  for (const name in options) {
    if (name in base) settings[name] = options[name] ?? base[name];
  }
  return settings;
}

const WRITES = ['claim', 'renew', 'append', 'finish', 'release', 'takeOver', 'resolve'];

type ChecksOf<Options> = Record<keyof Options, OptionCheck>;

const POLICY_CHECKS = {
  ttlMs: LIFETIME_MS,
  leaseMs: timerMs(1),
  maxRunMs: LIFETIME_MS,
  waitMs: timerMs(0),
  onUnknown: oneOf('refuse', 'rerun'),
  allowRetry: A_FUNCTION,
  // PostgreSQL answers in base64, and a string in Node holds 512 MiB at most.
  maxResponseBytes: wholeNumber('bytes', 0, 256 * 1024 * 1024),
};

function isToken(value: unknown): boolean {
  return typeof value === 'string' && /^[\w!#$%&'*+.^`|~-]+$/.test(value.trim());
}

const REQUEST_CHECKS = {
  scope: A_FUNCTION,
  key: A_FUNCTION,
  payload: A_FUNCTION,
  required: A_BOOLEAN,
  header: { expected: "a header name, such as 'Idempotency-Key'", accepts: isToken },
  replayCookies: {
    expected: "an array of cookie names, such as ['guest']",
    accepts: (value) => Array.isArray(value) && value.every(isToken),
  },
  consumer: {
    expected: "the name of the service or handler, such as 'billing'",
    accepts: (value) => typeof value === 'string',
  },
} satisfies ChecksOf<RequestSettings>;

export const MODULE_CHECKS: ChecksOf<IdempotencyModuleOptions> = {
  ...POLICY_CHECKS,
  ...REQUEST_CHECKS,
  backend: {
    expected:
      'a backend, with append() and every other method, such as new RedisBackend({ client }) or new PostgresBackend({ pool })',
    accepts: (value) => hasMethods(value, 'read', 'listLapsed', ...WRITES),
    // A client passed by mistake holds its password.
    secret: true,
  },
  keepUnknownMs: LIFETIME_MS,
  storeTimeoutMs: timerMs(1),
  shutdownTimeoutMs: timerMs(0),
  recoveryIntervalMs: timerMs(1),
  encryptionKeys: {
    expected: 'an array of one or more base64 keys of 32 bytes (openssl rand -base64 32)',
    accepts: (value) => Array.isArray(value) && value.length > 0 && value.every(isEncryptionKey),
    secret: true,
  },
};

export const ROUTE_CHECKS: ChecksOf<IdempotentOptions> = {
  ...POLICY_CHECKS,
  ...REQUEST_CHECKS,
  transaction: TRANSACTION,
  steps: A_BOOLEAN,
};

export const CALL_CHECKS: ChecksOf<IdempotentCall> = {
  // These three have errors of their own.
  scope: ANYTHING,
  key: ANYTHING,
  payload: ANYTHING,
  ...POLICY_CHECKS,
  transaction: TRANSACTION,
  steps: A_BOOLEAN,
};

export const RUN_CHECKS = { ...CALL_CHECKS, type: A_CLASS };

export function checkScope(where: string, scope: unknown): void {
  if (typeof scope === 'string' && scope.trim() !== '') return;
  throw new TypeError(
    `${where}: scope must name the operation, such as 'send-receipt', but is ${show(scope)}.`,
  );
}
