import { HttpStatus, RequestMethod } from '@nestjs/common';
import { HTTP_CODE_METADATA, METHOD_METADATA } from '@nestjs/common/constants.js';
import type { IdempotencyErrorCode } from '../exceptions.js';
import { MAX_KEY_LENGTH } from '../key.js';
import type { RouteDefinition } from './transport.js';

// The metadata of @nestjs/swagger. Writing it needs no import, and does nothing without the package.
const PARAMETERS = 'swagger/apiParameters';
const CLASS_HEADERS = 'swagger/apiHeaders';
const RESPONSES = 'swagger/apiResponse';
const PLUGIN_METADATA = '_OPENAPI_METADATA_FACTORY';

type Responses = Record<string, { description?: string }>;

type Refusals = Partial<Record<IdempotencyErrorCode, string>>;

const UNPARSED_BODY: Record<number, Refusals> = {
  415: { IDEMPOTENCY_PAYLOAD_UNSUPPORTED: 'the server does not parse this Content-Type' },
};

function refusalsOf({ settings }: RouteDefinition): Record<number, Refusals> {
  return {
    400: {
      ...(settings.required && { IDEMPOTENCY_KEY_MISSING: 'the request has no idempotency key' }),
      IDEMPOTENCY_KEY_INVALID: 'the key is empty, too long or wrongly quoted',
      IDEMPOTENCY_PAYLOAD_UNSUPPORTED: 'the payload is nested too deeply',
    },
    409: {
      IDEMPOTENCY_IN_PROGRESS: 'the first request with this key is still running',
      IDEMPOTENCY_OUTCOME_UNKNOWN: 'the first request may or may not have taken effect',
    },
    410: { IDEMPOTENCY_RESPONSE_NOT_KEPT: 'the first request ran, but its response was not kept' },
    ...(settings.payload ? {} : UNPARSED_BODY),
    422: { IDEMPOTENCY_PAYLOAD_MISMATCH: 'the key was used for a different request' },
    503: {
      IDEMPOTENCY_STORE_UNAVAILABLE: 'the store of idempotency keys is unavailable',
      IDEMPOTENCY_RECORD_UNREADABLE: 'this server cannot read the record of the key',
    },
  };
}

function responseFor(status: string, refusals: Refusals): { description: string; schema: object } {
  const lines = Object.entries(refusals).map(([code, meaning]) => `- \`${code}\`: ${meaning}.`);
  const retryAfter = {
    description: 'Seconds to wait before a retry with the same key.',
    schema: { type: 'integer' },
  };
  const schema = {
    type: 'object',
    properties: {
      statusCode: { type: 'integer', example: Number(status) },
      error: { type: 'string' },
      // The app's own errors share these statuses, and a ValidationPipe sends a list.
      message: { oneOf: [{ type: 'string' }, { type: 'array', items: { type: 'string' } }] },
      code: { type: 'string', example: Object.keys(refusals)[0] },
    },
  };
  return {
    description: lines.join('\n'),
    ...(['409', '503'].includes(status) && { headers: { 'Retry-After': retryAfter } }),
    schema,
  };
}

/** Swagger adds this only to a route that has no responses, which ours no longer is. */
function defaultSuccess({ method, handler }: RouteDefinition): Responses {
  const isPost = Reflect.getMetadata(METHOD_METADATA, method) === RequestMethod.POST;
  const status =
    (Reflect.getMetadata(HTTP_CODE_METADATA, method) as number | undefined) ??
    (isPost ? HttpStatus.CREATED : HttpStatus.OK);
  return {
    // A getter, because under SWC the CLI plugin's metadata is loaded after start-up.
    get [status]() {
      const { [PLUGIN_METADATA]: plugin } = handler.prototype.constructor as {
        [PLUGIN_METADATA]?: () => Record<string | symbol, { type?: unknown }>;
      };
      const type = plugin?.()[handler.name]?.type;
      const isArray = Array.isArray(type);
      return { description: '', type: isArray ? (type[0] as unknown) : type, isArray };
    },
  };
}

function documentHeader({ method, handler, settings }: RouteDefinition): void {
  const name = settings.header.trim();
  const listed = (key: string, target: object): { name?: string; in?: string }[] =>
    (Reflect.getMetadata(key, target) ?? []) as object[];
  const own = listed(PARAMETERS, method);
  const isDocumented = [...own, ...listed(CLASS_HEADERS, handler.prototype.constructor)].some(
    (parameter) =>
      parameter.in === 'header' && parameter.name?.toLowerCase() === name.toLowerCase(),
  );
  if (settings.key || isDocumented) return;

  // Swagger lists a `@Headers('name')` parameter too, and merges the two only if spelled alike.
  const spelling = Object.values(handler.parameters)
    .map((parameter) => (parameter as { data?: unknown }).data)
    .find((data) => typeof data === 'string' && data.toLowerCase() === name.toLowerCase());
  const header = {
    name: spelling ?? name,
    in: 'header',
    required: settings.required,
    description:
      'A unique value, such as a UUID. A retry with the same value gets the first response, with `Idempotent-Replayed: true`.',
    schema: { type: 'string', minLength: 1, maxLength: MAX_KEY_LENGTH },
  };
  Reflect.defineMetadata(PARAMETERS, [...own, header], method);
}

interface Declared {
  readonly parameters: unknown;
  readonly responses: Responses | undefined;
}

/** What the app declared, kept because a second app in the process may have other settings. */
const declarations = new WeakMap<object, Declared>();

/** Adds an HTTP route's header and refusals to what `@nestjs/swagger` will find on it. */
export function documentRoute(definition: RouteDefinition): void {
  const { method, handler } = definition;
  const declared = declarations.get(method) ?? {
    parameters: Reflect.getMetadata(PARAMETERS, method) as unknown,
    responses: Reflect.getMetadata(RESPONSES, method) as Responses | undefined,
  };
  declarations.set(method, declared);
  Reflect.defineMetadata(PARAMETERS, declared.parameters, method);
  documentHeader(definition);

  const ofClass = Reflect.getMetadata(RESPONSES, handler.prototype.constructor) as
    Responses | undefined;
  const responses = declared.responses ? { ...declared.responses } : defaultSuccess(definition);
  for (const [status, refusals] of Object.entries(refusalsOf(definition))) {
    const ours = responseFor(status, refusals);
    const theirs = responses[status] ?? ofClass?.[status];
    responses[status] = theirs
      ? { ...theirs, description: `${theirs.description ?? ''}\n\n${ours.description}`.trim() }
      : ours;
  }
  Reflect.defineMetadata(RESPONSES, responses, method);
}
