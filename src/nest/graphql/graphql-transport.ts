import { HttpException, IntrinsicException, Logger } from '@nestjs/common';
import type { GraphQLError, GraphQLResolveInfo } from 'graphql';
import type { Answer } from '../../core/ending.js';
import { encodeAndCopy, encodeValue } from '../../core/format/stored-form.js';
import { type IdempotencyException } from '../exceptions.js';
import { kindOfError } from '../refusals.js';
import type { Carrier } from '../guarded-handler.js';
import {
  onClientGone,
  rawResponse,
  type HttpRequest,
  type HttpResponse,
} from '../http/platforms.js';
import { hostNameOf } from '../http/request-content.js';
import { objectClasses } from '../internals/graphql-classes.js';
import { resolverRoleOf } from '../internals/metadata.js';
import type { Arrival, Emission, Route, Transport } from '../transport.js';
import { reportsFailure, unpipedArgument, ValueExchange, type Kept } from '../value-exchange.js';
import { FieldWalk } from './field-walk.js';
import { flatten, revive } from './stored-graph.js';

interface GraphqlContext {
  readonly req?: Partial<HttpRequest> & { readonly res?: HttpResponse };
  readonly reply?: HttpResponse & { readonly request?: Partial<HttpRequest> };
  readonly user?: unknown;
  readonly connectionParams?: unknown;
  readonly _connectionInit?: unknown;
  readonly extra?: { readonly request?: Partial<HttpRequest> };
}

type ResolverArgs = [unknown, object, GraphqlContext | undefined, GraphQLResolveInfo & Carrier];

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

/** GraphQL copies the `extensions` of any error. Nest does not log an intrinsic one. */
function errorFrom({ status, body, ...fields }: SavedError): Error {
  const error = status ? new HttpException(body!, status) : new IntrinsicException();
  return Object.assign(error, fields);
}

function textOf({ prev, key }: GraphQLResolveInfo['path']): string {
  return prev ? `${textOf(prev)}.${key}` : String(key);
}

class GraphqlExchange extends ValueExchange {
  private readonly args = this.context.getArgs<ResolverArgs>();
  /** Each field of a request has an `info` of its own. */
  readonly carrier = this.args[3];

  arrival(): Arrival {
    const [, payload, shared = {}, info] = this.args;
    const request = shared.req ?? shared.reply?.request ?? {};
    const { user = shared.user, headers = {}, raw = {} } = request;
    // Over a WebSocket, the credentials came once, with the connection.
    const apollo = 'extra' in shared ? shared : (request as GraphqlContext);
    const socket = '_connectionInit' in shared ? (shared as GraphqlContext['extra']) : apollo.extra;
    const { authorization: token, cookie: claims } = socket?.request?.headers ?? {};
    const auth = apollo.connectionParams ?? shared._connectionInit;
    const holders = [request, raw, shared, { auth, token, claims }];
    return {
      kind: 'graphql',
      operation: textOf(info.path),
      route: `mutation ${info.fieldName}`,
      address: [[hostNameOf(request), info.fieldName]],
      caller: { user: user ?? (raw as GraphqlContext).user, headers, holders },
      ...this.payloadOf(payload),
    };
  }

  override onCallerGone(listener: () => void): void {
    const [, , { req, reply = req?.res } = {}] = this.args;
    // Over a WebSocket, Mercurius has a stand-in for the reply.
    if (reply && 'getHeaders' in reply) onClientGone(rawResponse(reply), listener);
  }

  override isDecline(error: unknown): boolean {
    const { extensions, originalError, cause } = Object(error) as GraphQLError;
    const { code = 'INTERNAL_SERVER_ERROR', http } = extensions ?? {};
    // Mercurius reads a status from the error, and Apollo from `extensions.http`.
    const failed = [error, extensions, http].some(reportsFailure) || originalError || cause;
    return code !== 'INTERNAL_SERVER_ERROR' && !failed;
  }

  /** Not the HttpException itself: Nest's Apollo driver would replace its code. */
  refuse(refusal: IdempotencyException): unknown {
    const { message, code, retryAfterSeconds } = refusal;
    const retry = retryAfterSeconds && { retryAfterSeconds };
    return errorFrom({ message, extensions: { code, status: refusal.getStatus(), ...retry } });
  }

  /** GraphQL treats an error that is returned as one that is thrown. */
  protected kindOfValues(values: readonly unknown[]): Answer['kind'] {
    const last = values.at(-1);
    if (!(last instanceof Error)) return 'success';
    const { work } = this.controller.state;
    return work !== 'failed' || kindOfError(last) === 'decline' ? 'rejection' : 'failure';
  }

  protected unfiltered(error: unknown): Emission {
    if (!(error instanceof IntrinsicException)) new Logger('ExceptionsHandler').error(error);
    return { error };
  }

  protected fail(error: unknown): never {
    throw error;
  }

  protected async keep(emission: Emission): Promise<Kept> {
    const [, , shared, info] = this.args;
    const last = 'error' in emission ? emission.error : emission.values.at(-1);
    if ('error' in emission || last instanceof Error) {
      return { kind: 'error', text: encodeValue(savedFormOf(last)), emission };
    }
    const walk = new FieldWalk(shared, info);
    await walk.visit(last, info.returnType, info.fieldNodes);
    const { text, copy } = encodeAndCopy(flatten(last, walk.findings));
    // Field resolvers see the same object in the first call as in a replay.
    return { kind: 'value', text, emission: this.restore('value', copy()) };
  }

  protected restore(kind: Kept['kind'], data: unknown): Emission {
    if (kind === 'error') return { error: errorFrom(data as SavedError) };
    return { values: [revive(data, this.carrier.schema)] };
  }
}

export const graphqlTransport: Transport = {
  roleOf: resolverRoleOf,

  prepare(definition) {
    const { title, handler, method } = definition;
    if (resolverRoleOf(method) !== 'writes') {
      throw new Error(
        `${title} is not a @Mutation(), so @Idempotent() cannot guard it. If it writes, use @IdempotentMethod() or IdempotencyService.run().`,
      );
    }
    // Throws now, and not after a mutation has run, if @nestjs/graphql does not show them.
    objectClasses();
    handler.addCarrier(unpipedArgument(-1), [0, 1, 2, 3].map(unpipedArgument));
    const route: Route = {
      ...definition,
      keyField: "the mutation's idempotencyKey argument",
      open: (context) => new GraphqlExchange(route, context),
    };
    return route;
  },
};
