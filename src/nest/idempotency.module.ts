import { Module } from '@nestjs/common';
import type { DynamicModule, FactoryProvider, ModuleMetadata, Type } from '@nestjs/common';
import { DiscoveryModule } from '@nestjs/core';
import { Operator } from '../core/operator/operator.js';
import { A_FUNCTION, ANYTHING, checkOptions, type OptionCheck } from '../core/option-checks.js';
import { loadHiddenFields } from './hidden-fields.js';
import { IdempotencyContext } from './idempotency.context.js';
import { IdempotencyInterceptor } from './idempotency.interceptor.js';
import { IdempotencyService } from './idempotency.service.js';
import { arrangeEnhancers } from './internals/enhancers.js';
import { MethodRunner } from './methods/method-runner.js';
import { ProviderWatch } from './methods/provider-watch.js';
import type { Configuration } from './options.js';
import { ResumableRegistry } from './resumable-registry.js';
import { RouteRegistry } from './route-registry.js';
import { Shutdown } from './shutdown.js';

/** What `useClass` and `useExisting` name. */
export interface IdempotencyOptionsFactory {
  createIdempotencyOptions(): Configuration | Promise<Configuration>;
}

export interface IdempotencyModuleAsyncOptions {
  imports?: ModuleMetadata['imports'];
  inject?: FactoryProvider['inject'];
  useFactory?: FactoryProvider<Configuration>['useFactory'];
  useClass?: Type<IdempotencyOptionsFactory>;
  useExisting?: Type<IdempotencyOptionsFactory> | string | symbol;
}

function askFactory(factory: IdempotencyOptionsFactory): Configuration | Promise<Configuration> {
  if (factory?.createIdempotencyOptions) return factory.createIdempotencyOptions();
  throw new TypeError('useClass and useExisting need a class with createIdempotencyOptions().');
}

const AN_ARRAY: OptionCheck = { expected: 'an array', accepts: Array.isArray };
const ASYNC_CHECKS = {
  imports: AN_ARRAY,
  inject: AN_ARRAY,
  useFactory: { ...A_FUNCTION, expected: 'a function, unless useClass or useExisting is given' },
  useClass: A_FUNCTION,
  useExisting: ANYTHING,
};

/** Global: import it once, in the root module. */
@Module({})
export class IdempotencyModule {
  static forRoot(options: Configuration = {}): DynamicModule {
    return this.forRootAsync({ useFactory: () => options });
  }

  static forRootAsync(options: IdempotencyModuleAsyncOptions): DynamicModule {
    const { imports = [], useClass, useExisting = useClass } = options ?? {};
    const factory = useExisting ? { inject: [useExisting], useFactory: askFactory } : options;
    const { inject = [], useFactory = null } = factory ?? {};
    checkOptions('IdempotencyModule.forRootAsync()', { ...options, useFactory }, ASYNC_CHECKS);
    return {
      module: IdempotencyModule,
      global: true,
      imports: [DiscoveryModule, ...imports],
      providers: [
        ...(useClass ? [useClass] : []),
        {
          provide: IdempotencyContext,
          inject,
          async useFactory(...injected: [never]) {
            const given = await useFactory!(...injected);
            return new IdempotencyContext(given ?? null, await loadHiddenFields());
          },
        },
        {
          provide: Operator,
          inject: [IdempotencyContext],
          useFactory: ({ runtime, recovery, policy }: IdempotencyContext) =>
            new Operator(runtime, recovery, policy),
        },
        IdempotencyService,
        RouteRegistry,
        ResumableRegistry,
        MethodRunner,
        ProviderWatch,
        Shutdown,
        // A provider and not a hook: a hybrid app's microservices start before any hook runs.
        {
          provide: 'IdempotentRoutesReady',
          inject: [RouteRegistry],
          useFactory(routes: RouteRegistry) {
            arrangeEnhancers(IdempotencyInterceptor);
            return routes.discover();
          },
        },
      ],
      exports: [IdempotencyService, MethodRunner, Operator, RouteRegistry, Shutdown],
    };
  }
}
