import { Inject, Module, Optional } from '@nestjs/common';
import type { DynamicModule, ModuleMetadata, NestModule, Type } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { Operator } from '../core/operator/operator.js';
import { checkOptions, hasMethods, type OptionChecks } from '../core/option-checks.js';
import { allowLastSlash, controllerAt, type Guard } from './console.controller.js';

export interface IdempotencyConsoleOptions {
  /** Below the app's global prefix. Default: `idempotency`. */
  path?: string;
  /** At least one. Whoever passes them can read and change every caller's records. */
  guards: readonly Guard[];
  /** The modules that export what the guards inject. */
  imports?: ModuleMetadata['imports'];
}

const CONTROLLER = 'IdempotencyConsoleController';

/** Nest passes over a guard without this method in silence, which would leave the console open. */
function isGuard(guard: unknown): boolean {
  return hasMethods(typeof guard === 'function' ? guard.prototype : guard, 'canActivate');
}

const CHECKS: OptionChecks = {
  path: {
    expected: "a path without parameters, such as 'admin/idempotency'",
    accepts: (path) => typeof path === 'string' && /^\/?([\w.~@-]+\/)*[\w.~@-]+\/?$/.test(path),
  },
  guards: {
    expected:
      "a list of at least one guard with a canActivate() method, such as [AdminGuard], because the console shows and changes every caller's records",
    accepts: (guards) => Array.isArray(guards) && guards.length > 0 && [...guards].every(isGuard),
  },
  imports: { expected: 'an array', accepts: Array.isArray },
};

/** Serves the operator's console inside the app. Import it beside `IdempotencyModule`. */
@Module({})
export class IdempotencyConsoleModule implements NestModule {
  static forRoot(options: IdempotencyConsoleOptions): DynamicModule {
    const given: Partial<IdempotencyConsoleOptions> = { ...options };
    const { path = 'idempotency', guards = [], imports = [] } = given;
    checkOptions('IdempotencyConsoleModule.forRoot()', { ...given, guards }, CHECKS);
    const controller = controllerAt(path, guards);
    return {
      module: IdempotencyConsoleModule,
      imports,
      controllers: [controller],
      providers: [
        { provide: CONTROLLER, useValue: controller },
        {
          provide: 'IdempotencyModuleIsImported',
          inject: [{ token: Operator, optional: true }],
          useFactory(operator?: Operator) {
            if (operator) return true;
            throw new Error('IdempotencyConsoleModule needs IdempotencyModule.forRoot() as well.');
          },
        },
      ],
    };
  }

  constructor(
    @Inject(HttpAdapterHost) private readonly host: HttpAdapterHost,
    @Optional() @Inject(CONTROLLER) private readonly controller: Type,
  ) {
    if (!controller) throw new Error('Import IdempotencyConsoleModule.forRoot({ path, guards }).');
  }

  /** The one hook that runs when the platform is known and the routes are not yet registered. */
  configure(): void {
    allowLastSlash(this.controller, this.host.httpAdapter);
  }
}
