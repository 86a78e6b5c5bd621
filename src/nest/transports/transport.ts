import type { CallHandler, ExecutionContext } from '@nestjs/common';
import type { Observable } from 'rxjs';
import type { Engine } from '../../core/engine.js';
import type { GuardedHandler, Method } from '../guarded-handler.js';
import type { RouteSettings } from '../options.js';

export interface RouteDefinition {
  /** `Class.method`, for error messages only. */
  readonly title: string;
  readonly handler: GuardedHandler;
  /** The function that Nest calls, after every decorator. */
  readonly method: Method;
  readonly settings: RouteSettings;
  readonly engine: Engine;
}

export interface Route {
  /** The app's start-up waits for this, such as the import of an optional package. */
  readonly ready?: Promise<unknown>;
  /** The message patterns whose records would be shared with another guarded handler of theirs. */
  readonly exclusiveTo?: readonly string[];
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown>;
}

/** One way into an app. It knows where key, caller and payload are, and how to capture a result. */
export interface Transport {
  /** Whether the method is one of this transport's handlers. */
  serves(method: Method): boolean;
  /** Whether `@Idempotent()` on a class passes this handler over. */
  onlyReads(method: Method): boolean;
  /** Called at start-up, before Nest reads the handler's metadata. Throws if it cannot be guarded. */
  prepare(definition: RouteDefinition): Route;
}
