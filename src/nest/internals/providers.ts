import type { DiscoveryService } from '@nestjs/core';
import { standingInFor, type Method } from '../decorating.js';

export type Provider = ReturnType<DiscoveryService['getProviders']>[number];

/** The app's controllers and providers, which Nest makes and calls hooks on alike. */
export function providersOf(discovery: DiscoveryService): Provider[] {
  return [...discovery.getControllers(), ...discovery.getProviders()];
}

/** The instances that a provider has outside any request. */
export function staticInstancesOf(provider: Provider): unknown[] {
  if (!provider.isTransient) return [provider.instance];
  return provider.getStaticTransientInstances().map((held) => held?.instance);
}

/**
 * Shows `see` what a factory makes from now on, before Nest hands it to anybody. Nest has no hook
 * for that, and runs none at all on what it makes for a request.
 */
export function watchFactory(provider: Provider, see: (product: unknown) => void): void {
  const factory = provider.metatype as Method;
  provider.metatype = standingInFor(factory, async function (this: unknown, ...injected) {
    const product = await factory.apply(this, injected);
    see(product);
    return product;
  });
}

/** Resolves once a factory that is running now has ended. */
export async function factoryEnded(provider: Provider): Promise<void> {
  await provider.settlementSignal?.asPromise();
}
