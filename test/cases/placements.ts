import { UseGuards, UseInterceptors } from '@nestjs/common';
import { APP_INTERCEPTOR } from '@nestjs/core';
import type { ShopSetup } from '../support/shop.js';

type Placement = (...interceptors: any[]) => ShopSetup;

export const globally: Placement = (...interceptors) => ({
  providers: interceptors.map((useValue) => ({ provide: APP_INTERCEPTOR, useValue })),
});

/** Where an app may put its interceptors, outermost first. The place must make no difference. */
export const PLACEMENTS: [string, Placement][] = [
  ['a global interceptor', globally],
  ['an interceptor below @Idempotent()', (...all) => ({ outer: [UseInterceptors(...all)] })],
  ['an interceptor above @Idempotent()', (...all) => ({ inner: [UseInterceptors(...all)] })],
];

export const requestOf = (context) => context.switchToHttp().getRequest();

/** A guard that lets every request in, after `act` has had it. */
export function guarding(act: (request: any) => unknown) {
  return UseGuards({ canActivate: async (context) => (await act(requestOf(context)), true) });
}

export const RECORD = { kind: 'http', scope: '', key: 'k1' } as const;

export const listed = async ({ service }) => (await service.listUnknown()).records;
