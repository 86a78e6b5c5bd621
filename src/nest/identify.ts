import { randomUUID } from 'node:crypto';
import type { ExecutionContext } from '@nestjs/common';
import { Call } from '../core/call.js';
import { bindToCaller } from '../core/format/caller-binding.js';
import { fingerprint } from '../core/format/fingerprint.js';
import { nameFrom } from '../core/format/identity.js';
import { show } from '../core/option-checks.js';
import { defaultCaller, type Caller } from './caller.js';
import { IdempotencyKeyMissingException } from './exceptions.js';
import { keyFrom, keyFromHeader } from './key.js';
import type { Arrival, Route } from './transport.js';

/** The payload is wrapped in an array, which must not count towards the limit on nesting. */
const WRAPPED = -1;

/** `undefined` if the call has no key and needs none. */
export async function keyOf(
  { settings, keyField }: Route,
  context: ExecutionContext,
  { caller, keyInPayload }: Arrival,
): Promise<string | undefined> {
  const header = settings.header.trim();
  const key = settings.key
    ? keyFrom(await settings.key(context))
    : (keyFrom(keyInPayload) ?? keyFromHeader(caller.headers[header.toLowerCase()]));
  if (key !== undefined || !settings.required) return key;

  const places = `the ${header} header${keyField ? ` or ${keyField}` : ''}`;
  throw new IdempotencyKeyMissingException(
    settings.key
      ? 'The call lacks the value that its handler uses as the idempotency key.'
      : `The idempotency key is missing. Send a unique value, such as a UUID, in ${places}, and the same one on every retry.`,
  );
}

/** Whose key it is, by the `scope` option or else by what authenticated the request. */
export async function callerOf(
  { settings, title }: Route,
  context: ExecutionContext,
  arrival: Arrival,
): Promise<Caller> {
  if (!settings.scope) return defaultCaller(arrival.caller, settings.header);
  const returned = await settings.scope(context);
  const scope = nameFrom(returned);
  if (scope?.trim()) return { scope };
  throw new TypeError(
    `The scope function of ${title} returned ${show(returned)}. It must return the caller's id as text or a number, or a constant if all callers share their keys. It runs after guards and before interceptors.`,
  );
}

/** Fingerprints the payload, and returns a function that makes the call for a given caller. */
export async function callFor(
  { settings }: Route,
  context: ExecutionContext,
  arrival: Arrival,
  key: string | undefined,
): Promise<(caller: Caller) => Call> {
  const { kind, operation, route, address, version } = arrival;
  // A call without a key still needs its transaction, and gets a key that nobody can repeat.
  const picked: unknown =
    key === undefined ? null : settings.payload && (await settings.payload(context));
  // A function that finds nothing must not make all calls equal.
  const content = picked === undefined ? await arrival.content() : [picked];
  const lost = picked === undefined ? arrival.lostInParsing?.() : undefined;
  // Stored format: where this array has the details, format 1 had the credentials.
  const digestWith = (details: unknown): string =>
    fingerprint([...address, details, ...content], WRAPPED);
  const digest = digestWith((version ?? lost) === undefined ? undefined : [version, lost]);

  return ({ scope, digest: caller, credentials }) =>
    new Call(
      { kind, operation, scope, key: key ?? randomUUID(), route },
      settings,
      bindToCaller(digest, caller),
      () => digestWith(credentials),
    );
}
