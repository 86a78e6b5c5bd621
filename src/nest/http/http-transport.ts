import { Req } from '@nestjs/common';
import { declaredVersionOf, hasDecorator, httpMethodOf } from '../internals/metadata.js';
import { sendsForItself } from '../internals/metadata.js';
import type { Transport } from '../transport.js';
import { versionOf } from './api-version.js';
import { HttpExchange, type HttpRoute } from './http-exchange.js';
import { documentRoute } from './openapi.js';
import { isRead } from './platforms.js';

export const httpTransport: Transport = {
  roleOf(method) {
    const verb = httpMethodOf(method);
    if (verb === undefined) return undefined;
    return isRead(verb) || hasDecorator('SSE', method) ? 'reads' : 'writes';
  },

  async prepare(definition) {
    const { title, prototype, handler, method, settings, config } = definition;
    if (hasDecorator('SSE', method)) {
      throw new Error(
        `${title} streams events, which cannot be held and replayed. Remove @Idempotent().`,
      );
    }
    const handlerSends = sendsForItself(prototype, handler.name);
    if (handlerSends && settings.transaction) {
      throw new Error(
        `${title} takes @Res() and a transaction, so it could answer before its writes. Return the reply, and use @Res({ passthrough: true }) for status and headers.`,
      );
    }
    handler.addCarrier(Req());
    await documentRoute({ prototype, name: handler.name, method }, settings);
    const version = declaredVersionOf(prototype, method);
    const route: HttpRoute = {
      ...definition,
      handlerSends,
      renders: hasDecorator('RENDER', method),
      versionFor: (request) => versionOf(request, version, config.getVersioning()),
      open: (context) => new HttpExchange(route, context),
    };
    return route;
  },
};
