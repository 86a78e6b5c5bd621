import type { OnModuleDestroy } from '@nestjs/common';
import { delayHook } from './internals/hooks.js';
import type { Shutdown } from './shutdown.js';

/** Nest destroys a provider's module before those that it imports, which may close its clients. */
export function drainBeforeDestroying(
  instance: Partial<OnModuleDestroy>,
  shutdown: Shutdown,
): void {
  instance.onModuleDestroy ??= () => undefined;
  delayHook(instance, 'onModuleDestroy', (call) => shutdown.drain().then(call));
}
