type Hook = 'onModuleDestroy' | 'beforeApplicationShutdown' | 'onApplicationShutdown';
type Hooks = Partial<Record<Hook, (signal?: string) => unknown>>;

/**
 * Hands Nest's next call of an instance's hook to `later`. Nest calls a global module's shutdown
 * hooks last, and offers no way to come before the app's own.
 */
export function delayHook(
  instance: unknown,
  name: Hook,
  later: (call: () => unknown) => Promise<unknown>,
): void {
  const hooks = Object(instance) as Hooks;
  const own = hooks[name];
  if (typeof own !== 'function') return;
  // Unlike an assignment, this does not throw for a frozen value.
  Reflect.set(hooks, name, (signal?: string) => {
    hooks[name] = own;
    return later(() => own.call(hooks, signal));
  });
}
