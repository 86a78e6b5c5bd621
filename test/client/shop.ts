import {
  Controller,
  HttpException,
  Post,
  Req,
  UnauthorizedException,
  UseGuards,
  Body,
} from '@nestjs/common';
import { Idempotent } from 'nestjs-idempotency-keys';
import { startApp, type AppSetup } from '../support/app.js';

export const RAMEN = { dish: 'ramen' };

/** Signs in `Bearer ann-1` as ann, turns `Bearer expired` away, and lets guests through. */
const guard = {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    const id = /^Bearer ([a-z]+)/.exec(request.headers.authorization ?? '')?.[1];
    if (id === 'expired') throw new UnauthorizedException();
    if (id) request.user = { id };
    return true;
  },
};

const pipe = {
  transform(body) {
    if (!body?.dish) throw new HttpException('Name a dish.', 400);
    return body;
  },
};

type Middleware = (request, response, next: () => void) => unknown;

/** A real app. Each request meets the next of `mishaps` first, and `work` runs in the handler. */
export async function startShop(setup: AppSetup = {}) {
  const shop = {
    runs: 0,
    requests: [] as { key: string; at: number; authorization?: string }[],
    mishaps: [] as Middleware[],
    work: (_request): unknown => undefined,
    keys: () => [...new Set(shop.requests.map(({ key }) => key))],
  };

  @Controller()
  @UseGuards(guard)
  class Shop {
    @Post('orders')
    @Idempotent()
    async pay(@Body(pipe) body, @Req() request) {
      const run = ++shop.runs;
      await shop.work(request);
      if (body.card === 'declined') throw new HttpException({ declined: true }, 402);
      return { run, ...body };
    }
  }

  const { url, service } = await startApp({
    ...setup,
    controllers: [Shop],
    configure(app) {
      app.use('/orders', (request, response, next) => {
        const { 'idempotency-key': key, authorization } = request.headers;
        shop.requests.push({ key, authorization, at: performance.now() });
        return (shop.mishaps.shift() ?? pass)(request, response, next);
      });
      return setup.configure?.(app);
    },
  });
  return Object.assign(shop, { origin: url, url: `${url}/orders`, service });
}

export const pass: Middleware = (_, __, next) => next();

export const loseRequest: Middleware = (request) => request.socket.destroy();

export const loseReply: Middleware = (request, response, next) => {
  response.end = () => request.socket.destroy();
  next();
};

export const answer =
  (status: number, headers = {}): Middleware =>
  (_, response) =>
    response.writeHead(status, headers).end();
