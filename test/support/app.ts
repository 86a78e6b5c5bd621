import { afterEach } from '@jest/globals';
import type { INestApplication, ModuleMetadata } from '@nestjs/common';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test, type TestingModuleBuilder } from '@nestjs/testing';
import {
  IdempotencyModule,
  IdempotencyService,
  type IdempotencyModuleOptions,
} from 'nestjs-idempotency-keys';
import { send, type Sent } from './client.js';

export const PLATFORMS = ['express', 'fastify'] as const;
export type Platform = (typeof PLATFORMS)[number];

export interface AppSetup extends ModuleMetadata {
  platform?: Platform;
  /** With `false`, one of the imports brings the module. */
  options?: IdempotencyModuleOptions | number | false;
  rawBody?: boolean;
  override?: (builder: TestingModuleBuilder) => TestingModuleBuilder;
  /** Called before the app starts. */
  configure?: (app: any) => unknown;
}

const running: INestApplication[] = [];

afterEach(async () => {
  const apps = running.splice(0);
  // A failed test may have left a request hanging.
  for (const app of apps) app.getHttpServer().closeAllConnections();
  await Promise.all(apps.map((app) => app.close()));
});

/** Starts a real server, which is closed after the test. */
export async function startApp({
  platform,
  options,
  rawBody,
  configure,
  override = (builder) => builder,
  imports = [],
  ...metadata
}: AppSetup) {
  const logged: string[] = [];
  const log = (line) => logged.push(String(line));
  const logger = { log: () => undefined, warn: log, error: log };
  const builder = Test.createTestingModule({
    ...metadata,
    imports: options === false ? imports : [IdempotencyModule.forRoot(options), ...imports],
  });
  const module = await override(builder).setLogger(logger).compile();
  const adapter = platform === 'fastify' ? new FastifyAdapter() : new ExpressAdapter();
  const app = module.createNestApplication(adapter, { logger, rawBody });
  await configure?.(app);
  await app.listen(0, '127.0.0.1');
  running.push(app);
  const url = await app.getUrl();
  return {
    app,
    url,
    /** Warnings and errors. */
    logged,
    service: app.get(IdempotencyService),
    send: (path: string, sent?: Sent) => send(url + path, sent),
  };
}
