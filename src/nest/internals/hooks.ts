type Hook = 'onModuleDestroy' | 'onApplicationShutdown';
type Hooks = Partial<Record<Hook, (signal?: string) => unknown>>;

/**
 * Has Nest's next call of an instance's hook `wait` first. Nest calls a global module's shutdown
 * hooks last, and offers no way to come before the app's own.
 */
export function delayHook(instance: unknown, name: Hook, wait: () => Promise<void>): void {
  const hooks = Object(instance) as Hooks;
  const own = hooks[name];
  if (typeof own !== 'function') return;
  // Unlike an assignment, this does not throw for a frozen value.
  Reflect.set(hooks, name, async (signal?: string) => {
    hooks[name] = own;
    await wait();
    return own.call(hooks, signal);
  });
}
