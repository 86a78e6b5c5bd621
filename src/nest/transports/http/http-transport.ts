import { RequestMethod } from '@nestjs/common';
import {
  INTERCEPTORS_METADATA,
  METHOD_METADATA,
  RENDER_METADATA,
  RESPONSE_PASSTHROUGH_METADATA,
  SSE_METADATA,
} from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import type { GuardedHandler, Method } from '../../guarded-handler.js';
import { documentRoute } from '../../http/openapi.js';
import type { Transport } from '../transport.js';
import { HttpRoute, secondPass } from './http-route.js';

const READ_METHODS: unknown[] = [RequestMethod.GET, RequestMethod.HEAD, RequestMethod.OPTIONS];

function sendsForItself({ parameters, prototype, name }: GuardedHandler): boolean {
  const types = Object.keys(parameters).map((key) => Number(key.split(':')[0]));
  return (
    (types.includes(RouteParamtypes.RESPONSE) || types.includes(RouteParamtypes.NEXT)) &&
    !Reflect.getMetadata(RESPONSE_PASSTHROUGH_METADATA, prototype.constructor, name)
  );
}

/**
 * An interceptor inside ours may be the one that reads an upload. Ours then comes once more at the
 * end of the list, where it sees the files before any pipe can reject the retry.
 */
function interceptAgainIfNeeded(method: Method, ours: unknown): boolean {
  const interceptors = Reflect.getMetadata(INTERCEPTORS_METADATA, method) as unknown[];
  if (interceptors.indexOf(ours) === interceptors.length - 1) return false;
  if (interceptors.at(-1) !== secondPass) {
    Reflect.defineMetadata(INTERCEPTORS_METADATA, [...interceptors, secondPass], method);
  }
  return true;
}

export const httpTransport: Transport = {
  serves: (method) => Reflect.hasMetadata(METHOD_METADATA, method),

  onlyReads: (method) =>
    READ_METHODS.includes(Reflect.getMetadata(METHOD_METADATA, method)) ||
    Reflect.hasMetadata(SSE_METADATA, method),

  prepare(definition) {
    const { title, handler, method, settings } = definition;
    if (Reflect.hasMetadata(SSE_METADATA, method)) {
      throw new Error(
        `${title} streams events, which cannot be held and replayed. Remove @Idempotent().`,
      );
    }
    const handlerSends = sendsForItself(handler);
    if (handlerSends && settings.transaction) {
      throw new Error(
        `${title} takes @Res() and a transaction, so it could answer before its writes. Return the reply, and use @Res({ passthrough: true }) for status and headers.`,
      );
    }
    handler.addCarrier(RouteParamtypes.REQUEST);
    const interceptsTwice = interceptAgainIfNeeded(method, handler.interceptor);
    const renders = Reflect.hasMetadata(RENDER_METADATA, method);
    const route = new HttpRoute(definition, { handlerSends, interceptsTwice, renders });
    const { prototype, name } = handler;
    return Object.assign(route, { ready: documentRoute({ prototype, name, method, settings }) });
  },
};
