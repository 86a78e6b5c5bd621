import type * as Swagger from '@nestjs/swagger';
import { decorate, type Declared, type RouteMethod } from '../internals/swagger.js';
import { MAX_KEY_LENGTH } from '../key.js';
import { isMissingPackage } from '../../core/optional-package.js';
import type { RouteSettings } from '../options.js';

/** By status, each error code with its meaning. `false` stands for one that the route never gives. */
function refusalsOf(settings: RouteSettings): Record<number, (string | false)[]> {
  const { required, payload, scope } = settings;
  return {
    400: [
      required && '`IDEMPOTENCY_KEY_MISSING`: the request has no idempotency key',
      '`IDEMPOTENCY_KEY_INVALID`: the key is empty, too long or wrongly quoted',
      '`IDEMPOTENCY_PAYLOAD_UNSUPPORTED`: the payload is nested too deeply',
    ],
    409: [
      '`IDEMPOTENCY_IN_PROGRESS`: the first request with this key is still running',
      '`IDEMPOTENCY_OUTCOME_UNKNOWN`: the first request may or may not have taken effect',
    ],
    410: ['`IDEMPOTENCY_RESPONSE_NOT_KEPT`: the first request ran, but its response was not kept'],
    415: [!payload && '`IDEMPOTENCY_PAYLOAD_UNSUPPORTED`: the Content-Type is not supported'],
    422: [
      '`IDEMPOTENCY_PAYLOAD_MISMATCH`: the key was used for a different request',
      !scope && '`IDEMPOTENCY_CALLER_MISMATCH`: the key was used by another caller',
    ],
    503: [
      '`IDEMPOTENCY_STORE_UNAVAILABLE`: the store of idempotency keys is unavailable',
      '`IDEMPOTENCY_RECORD_UNREADABLE`: this server cannot read the record of the key',
    ],
  };
}

const RETRY_AFTER = {
  description: 'Seconds to wait before a retry with the same key.',
  schema: { type: 'integer' },
};

const ERROR_SCHEMA = {
  type: 'object',
  properties: {
    statusCode: { type: 'integer' },
    error: { type: 'string' },
    // The app's own errors share these statuses, and a ValidationPipe sends a list.
    message: { oneOf: [{ type: 'string' }, { type: 'array', items: { type: 'string' } }] },
    code: { type: 'string' },
  },
};

function keyHeader(settings: RouteSettings, own: Declared): Swagger.ApiHeaderOptions[] {
  const header = settings.header.trim();
  const isKey = (name: string): boolean => name.toLowerCase() === header.toLowerCase();
  if (settings.key || own.parameters.some((it) => it.in === 'header' && isKey(it.name))) return [];
  // Swagger 11 lists a `@Headers('name')` parameter a second time unless it is spelled alike.
  const name = own.argumentNames.find(isKey) ?? header;
  const description =
    'A unique value, such as a UUID. A retry with the same value gets the first response, with `Idempotent-Replayed: true`.';
  const schema = { type: 'string', minLength: 1, maxLength: MAX_KEY_LENGTH };
  return [{ name, description, schema, required: settings.required }];
}

function refusalResponses(settings: RouteSettings, own: Declared): Swagger.ApiResponseOptions[] {
  return Object.entries(refusalsOf(settings)).flatMap(([status, refusals]) => {
    const list = refusals.flatMap((refusal) => (refusal ? `- ${refusal}.` : [])).join('\n');
    const retry = ['409', '503'].includes(status) && { headers: { 'Retry-After': RETRY_AFTER } };
    const response = own.responses[status] ?? { description: '', schema: ERROR_SCHEMA, ...retry };
    const description = `${response.description}\n\n${list}`.trim();
    return list ? { ...response, status: Number(status), description } : [];
  });
}

/**
 * Adds an HTTP route's header and refusals to its OpenAPI entry, if `@nestjs/swagger` is installed.
 * `NestFactory.create()` must wait for this, since apps create the document before `init()`.
 */
export async function documentRoute(route: RouteMethod, settings: RouteSettings): Promise<void> {
  let swagger: typeof Swagger;
  try {
    swagger = await import('@nestjs/swagger');
  } catch (error) {
    if (isMissingPackage(error, '@nestjs/swagger')) return;
    throw error;
  }
  decorate(route, (own) => [
    swagger.ApiHeaders(keyHeader(settings, own)),
    ...refusalResponses(settings, own).map((response) => swagger.ApiResponse(response)),
  ]);
}
