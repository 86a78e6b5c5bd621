import type { IncomingHttpHeaders } from 'node:http';
import type { ExecutionContext } from '@nestjs/common';
import { fingerprint } from '../../core/format/fingerprint.js';
import { show } from '../../core/option-checks.js';
import { nameFrom } from '../key.js';
import type { RouteDefinition } from './transport.js';

export interface CallerSource {
  readonly user?: unknown;
  readonly session?: { readonly userId?: unknown } | null;
  readonly headers?: IncomingHttpHeaders;
  /** On Fastify, middleware sees and changes only this. */
  readonly raw?: object;
}

export interface Caller {
  readonly scope: string;
  /** Tells apart callers who share a scope. It goes into the fingerprint. */
  readonly credentials?: string;
}

/** An id as text: a string, a number, bytes, or an object that prints itself, as an ObjectId does. */
function idFrom(value: unknown): string | undefined {
  if (typeof value !== 'object' || value === null) return nameFrom(value) || undefined;
  if (ArrayBuffer.isView(value)) return Buffer.from(value as Uint8Array).toString('hex');
  const printed = Array.isArray(value)
    ? undefined
    : (value as { toString?(): string }).toString?.();
  if (printed && !printed.startsWith('[object ')) return printed;
  return Object.keys(value).length > 0 ? digestOf(value) : undefined;
}

function digestOf(identity: unknown): string {
  try {
    return fingerprint(identity);
  } catch (cause) {
    throw new TypeError(
      'request.user has no usable id and is not plain data. Give @Idempotent() a scope option.',
      { cause },
    );
  }
}

function escaped(part: string): string {
  return part.replaceAll('%', '%25').replaceAll('/', '%2F');
}

export function sessionOf(request: CallerSource): CallerSource['session'] {
  return request.session ?? (request.raw as CallerSource | undefined)?.session;
}

function defaultCaller(request: CallerSource): Caller {
  const user = request.user ?? (request.raw as CallerSource | undefined)?.user;
  const { id, sub, userId, _id, tenantId } = (user ?? {}) as Record<string, unknown>;
  const name =
    idFrom(id) ??
    idFrom(sub) ??
    idFrom(userId) ??
    idFrom(_id) ??
    idFrom(sessionOf(request)?.userId);
  if (name !== undefined) {
    const tenant = idFrom(tenantId);
    return { scope: tenant === undefined ? escaped(name) : `${escaped(tenant)}/${escaped(name)}` };
  }
  // A guard that only sets `user = true` or an object without data names nobody.
  if (user && user !== true && (typeof user !== 'object' || Object.keys(user).length > 0)) {
    return { scope: '', credentials: digestOf(user) };
  }
  const { authorization, 'x-api-key': apiKey } = request.headers ?? {};
  if (authorization === undefined && apiKey === undefined) return { scope: '' };
  return { scope: '', credentials: fingerprint([authorization, apiKey]) };
}

/** Whose key it is, by the `scope` option or else by what authenticated the request. */
export function callerOf(
  { settings, title }: RouteDefinition,
  context: ExecutionContext,
  request: CallerSource,
): Caller {
  if (!settings.scope) return defaultCaller(request);
  const returned = settings.scope(context);
  const scope = nameFrom(returned);
  if (scope?.trim()) return { scope };
  throw new TypeError(
    `The scope function of ${title} returned ${show(returned)}. It must return the caller's id as text or a number, or a constant if all callers share their keys.`,
  );
}
