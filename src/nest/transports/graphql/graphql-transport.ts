import { HttpException, IntrinsicException, type ExecutionContext } from '@nestjs/common';
import type { GraphQLResolveInfo } from 'graphql';
import { encodeAndCopy, encodeValue } from '../../../core/format/stored-form.js';
import type { IdempotencyException } from '../../exceptions.js';
import type { Method } from '../../guarded-handler.js';
import type { CallerSource } from '../caller.js';
import { hostNameOf } from '../http/arrival.js';
import type { Transport } from '../transport.js';
import {
  reportsFailure,
  type Answer,
  type Dialect,
  type Incoming,
  type Kept,
} from '../value/dialect.js';
import { unpiped, UNPIPED_TYPE, ValueRoute } from '../value/value-route.js';
import { loadObjectClasses } from './object-classes.js';
import { flatten, revive } from './stored-graph.js';
import { survey } from './survey.js';

// The metadata of @nestjs/graphql, which the root import must not load.
const RESOLVER_TYPE = 'graphql:resolver_type';
const FIELD_RESOLVER = 'graphql:resolve_property';

interface GraphqlRequest extends CallerSource {
  readonly hostname?: string;
}

interface GraphqlContext {
  readonly req?: GraphqlRequest;
  readonly reply?: { readonly request?: GraphqlRequest };
  readonly user?: unknown;
}

type ResolverArgs = [unknown, object, GraphqlContext | undefined, GraphQLResolveInfo];

/** GraphQL copies the `extensions` of any error. Nest does not log an intrinsic one. */
class FieldError extends IntrinsicException {
  constructor(
    message: string,
    readonly extensions: unknown,
  ) {
    super(message);
  }
}

/** Stored format: what Apollo and Mercurius read from an error. */
interface SavedError {
  readonly message: string;
  readonly extensions?: unknown;
  readonly statusCode?: unknown;
  readonly status?: number;
  readonly body?: string | object;
}

function savedFormOf(error: unknown): SavedError {
  const { message, extensions, statusCode } = error as SavedError;
  if (typeof message !== 'string') throw new TypeError('Only an error can be saved as one.');
  const saved = { message, extensions, statusCode };
  if (!(error instanceof HttpException)) return saved;
  return { ...saved, status: error.getStatus(), body: error.getResponse() };
}

function errorFrom({ status, body, ...fields }: SavedError): Error {
  const error = status ? new HttpException(body!, status) : new IntrinsicException();
  return Object.assign(error, fields);
}

function pathOf({ path }: GraphQLResolveInfo): string {
  let text = String(path.key);
  for (let parent = path.prev; parent; parent = parent.prev) text = `${parent.key}.${text}`;
  return text;
}

function read(context: ExecutionContext): Incoming {
  const [, args, shared, info] = context.getArgs<ResolverArgs>();
  const request = shared?.req ?? shared?.reply?.request ?? {};
  const { user = shared?.user, session, headers, raw } = request;
  return {
    operation: pathOf(info),
    route: `mutation ${info.fieldName}`,
    payload: args,
    address: [hostNameOf(request as { hostname: string }), info.fieldName],
    caller: { user, session, headers, raw },
  };
}

function restore(kind: Kept['kind'], data: unknown, context: ExecutionContext): Answer {
  if (kind === 'error') return { error: errorFrom(data as SavedError) };
  return { values: [revive(data, context.getArgs<ResolverArgs>()[3].schema)] };
}

async function keep(answer: Answer, context: ExecutionContext): Promise<Kept> {
  const [, , shared, info] = context.getArgs<ResolverArgs>();
  const last = 'error' in answer ? answer.error : answer.values.at(-1);
  // GraphQL treats an error that is returned as one that is thrown.
  if ('error' in answer || last instanceof Error) {
    return { kind: 'error', text: encodeValue(savedFormOf(last)), answer };
  }
  const { text, copy } = encodeAndCopy(flatten(last, await survey(last, shared, info)));
  // Field resolvers see the same object in the first call as in a replay.
  return { kind: 'value', text, answer: restore('value', copy(), context) };
}

const DIALECT: Dialect = {
  kind: 'graphql',
  keyField: "the mutation's idempotencyKey argument",
  defaultParameters: Object.fromEntries(
    [0, 1, 2, 3].map((index) => [
      `${UNPIPED_TYPE}:${index}`,
      { index, ...unpiped((context) => context.getArgByIndex(index)) },
    ]),
  ),
  read,
  // Not the HttpException itself: Nest's Apollo driver would replace its code.
  refuse: (refusal: IdempotencyException) =>
    new FieldError(refusal.message, {
      code: refusal.code,
      status: refusal.getStatus(),
      ...(refusal.retryAfterSeconds && { retryAfterSeconds: refusal.retryAfterSeconds }),
    }),
  isDeliberate(error) {
    const { extensions, originalError, cause } = Object(error) as {
      extensions?: { code?: unknown; http?: unknown };
      originalError?: unknown;
      cause?: unknown;
    };
    const { code = 'INTERNAL_SERVER_ERROR', http } = extensions ?? {};
    // Mercurius reads a status from the error, and Apollo from `extensions.http`.
    const failed = [error, extensions, http].some(reportsFailure);
    return code !== 'INTERNAL_SERVER_ERROR' && !failed && !originalError && !cause;
  },
  unfiltered: (error) => ({ error }),
  fail(error) {
    throw error;
  },
  keep,
  restore,
};

function isMutation(method: Method): boolean {
  return Reflect.getMetadata(RESOLVER_TYPE, method) === 'Mutation';
}

export const graphqlTransport: Transport = {
  serves: (method) =>
    Reflect.hasMetadata(RESOLVER_TYPE, method) || Reflect.hasMetadata(FIELD_RESOLVER, method),

  onlyReads: (method) => !isMutation(method),

  prepare(definition) {
    const { title, method } = definition;
    if (!isMutation(method) || Reflect.hasMetadata(FIELD_RESOLVER, method)) {
      throw new Error(
        `${title} is not a @Mutation(), so @Idempotent() cannot guard it. If it writes, call IdempotencyService.run() in it.`,
      );
    }
    return new ValueRoute(definition, DIALECT, loadObjectClasses());
  },
};
