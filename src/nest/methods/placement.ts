import { isGatewayHandler } from '../internals/listeners.js';
import { messageHandlerOf } from '../internals/metadata.js';
import { resumablesOf } from '../resumable.decorator.js';
import type { GuardedMethod } from './guarded-method.js';

/** The prototype, from `target` on, whose method of this name an instance gets. */
function ownerOf(target: object, name: string | symbol): object {
  return Object.hasOwn(target, name) ? target : ownerOf(Object.getPrototypeOf(target), name);
}

/** Throws if `@IdempotentMethod()` cannot do its job on this method of a provider. */
export function checkPlacement(prototype: object, method: GuardedMethod): void {
  const { name, title, options } = method;
  const owner = ownerOf(prototype, name);
  if (owner !== method.prototype) {
    throw new Error(
      `${owner.constructor.name}.${String(name)} would run unprotected: it overrides ${title}, which has @IdempotentMethod(). Put the decorator on it too, with a scope of its own if it calls super.`,
    );
  }
  if (resumablesOf(prototype).has(name)) {
    throw new Error(
      `${title} has both @IdempotentMethod() and @Resumable(), so the background would find it in progress. Move @Resumable() to a second method, and pass that the attempt.`,
    );
  }
  const handler = Reflect.get(prototype, name) as object;
  if (messageHandlerOf(handler)?.isEvent) {
    throw new Error(
      `${title} has @EventPattern(), whose events @IdempotentMethod() would drop while the store is away. Use @Idempotent() in its place.`,
    );
  }
  if (isGatewayHandler(handler) && !options.caller) {
    throw new Error(
      `${title} has @SubscribeMessage(), so one client could get another's result by sending the same key. Add the option caller to @IdempotentMethod(), such as (client) => client.data.userId.`,
    );
  }
}
