import {
  Module,
  type DynamicModule,
  type FactoryProvider,
  type ModuleMetadata,
} from '@nestjs/common';
import { DiscoveryModule } from '@nestjs/core';
import { A_FUNCTION, checkOptions, type OptionCheck } from '../core/option-checks.js';
import { IdempotencyContext } from './idempotency.context.js';
import { IdempotencyService } from './idempotency.service.js';
import { IdempotentRoutes } from './idempotent-routes.js';
import type { IdempotencyModuleOptions } from './options.js';

type Configuration = number | IdempotencyModuleOptions;

export interface IdempotencyModuleAsyncOptions {
  imports?: ModuleMetadata['imports'];
  inject?: FactoryProvider['inject'];
  useFactory: FactoryProvider<Configuration>['useFactory'];
}

const AN_ARRAY: OptionCheck = { expected: 'an array', accepts: Array.isArray };

/** Global: import it once, in the root module. */
@Module({})
export class IdempotencyModule {
  /** Takes the options, or `ttlMs` alone. */
  static forRoot(options: Configuration = {}): DynamicModule {
    return this.forRootAsync({ useFactory: () => options });
  }

  static forRootAsync(options: IdempotencyModuleAsyncOptions): DynamicModule {
    checkOptions(
      'IdempotencyModule.forRootAsync()',
      { ...options, useFactory: options?.useFactory ?? null },
      { imports: AN_ARRAY, inject: AN_ARRAY, useFactory: A_FUNCTION },
    );
    const { imports = [], inject = [], useFactory } = options;
    return {
      module: IdempotencyModule,
      global: true,
      imports: [DiscoveryModule, ...imports],
      providers: [
        {
          provide: IdempotencyContext,
          inject,
          useFactory: async (...injected: unknown[]) =>
            new IdempotencyContext((await useFactory(...injected)) ?? null),
        },
        IdempotencyService,
        IdempotentRoutes,
        // A provider and not a hook: a hybrid app's microservices start before any hook runs.
        {
          provide: 'IdempotentRoutesReady',
          inject: [IdempotentRoutes],
          useFactory: (routes: IdempotentRoutes) => routes.ready(),
        },
      ],
      exports: [IdempotencyService, IdempotentRoutes],
    };
  }
}
