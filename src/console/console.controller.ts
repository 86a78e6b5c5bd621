import { Controller, Get, Inject, Logger, Post, Req, Res, SetMetadata } from '@nestjs/common';
import { UseGuards, VERSION_NEUTRAL, type CanActivate, type Type } from '@nestjs/common';
import type { AbstractHttpAdapter } from '@nestjs/core';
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

interface RouterOptions {
  ignoreTrailingSlash?: boolean;
  routerOptions?: RouterOptions;
}

/** Unless told otherwise, Fastify takes `path/` for another route. If told, it refuses to have both. */
function needsSlashRoute(adapter: AbstractHttpAdapter | undefined): boolean {
  if (adapter?.getType() !== 'fastify') return false;
  const { initialConfig } = adapter.getInstance<{ initialConfig: RouterOptions }>();
  return !initialConfig.ignoreTrailingSlash && !initialConfig.routerOptions?.ignoreTrailingSlash;
}

export function allowLastSlash(
  { prototype }: Type,
  adapter: AbstractHttpAdapter | undefined,
): void {
  // Nest drops one slash from the end of a path.
  const paths = needsSlashRoute(adapter) ? ['/', '//'] : ['/'];
  Get(paths)(prototype, 'page', { value: prototype.page });
  Post(paths)(prototype, 'call', { value: prototype.call });
}
