import { Controller, Get, Inject, Logger, Post, Req, Res, SetMetadata } from '@nestjs/common';
import { UseGuards, VERSION_NEUTRAL, type CanActivate, type Type } from '@nestjs/common';
import { Operator } from '../core/operator/operator.js';
import { rawRequest, rawResponse } from '../nest/http/platforms.js';
import type { HttpRequest, HttpResponse } from '../nest/http/platforms.js';
import { handle } from './handler.js';

export type Guard = CanActivate | Type<CanActivate>;

type Response = HttpResponse & { send(body: string): unknown };

/** What `@ApiExcludeController()` writes. Swagger may not be installed. */
const ExcludeFromOpenApi = SetMetadata('swagger/apiExcludeController', [true]);
const logger = new Logger('Idempotency');

/** Sends the reply itself, so that none of the app's pipes, serializers or envelopes changes it. */
async function serve(operator: Operator, request: HttpRequest, response: Response): Promise<void> {
  const setting = { operator, isInApp: true, log: (line: string) => logger.warn(line) };
  const { status, headers, body } = await handle(setting, rawRequest(request), request.body);
  // The app's timeout may have answered.
  if (rawResponse(response).headersSent) return;
  for (const [name, value] of Object.entries(headers)) response.header(name, value);
  response.status(status);
  response.send(body);
}

export function controllerAt(path: string, guards: readonly Guard[]): Type {
  @Controller({ path, version: VERSION_NEUTRAL })
  @UseGuards(...guards)
  @ExcludeFromOpenApi
  class IdempotencyConsoleController {
    constructor(@Inject(Operator) private readonly operator: Operator) {}

    @Get()
    page(@Req() request: HttpRequest, @Res() response: Response): Promise<void> {
      return serve(this.operator, request, response);
    }

    @Post()
    call(@Req() request: HttpRequest, @Res() response: Response): Promise<void> {
      return serve(this.operator, request, response);
    }
  }
  return IdempotencyConsoleController;
}

/**
 * Fastify takes `path/` for another route, which Nest cannot declare. A parameter that matches only
 * empty text does, but Express rejects that syntax.
 */
export function allowLastSlash({ prototype }: Type, platform: string | undefined): void {
  const paths = platform === 'fastify' ? ['/', ':slash(^$)'] : ['/'];
  Get(paths)(prototype, 'page', { value: prototype.page });
  Post(paths)(prototype, 'call', { value: prototype.call });
}
