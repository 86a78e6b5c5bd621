import { Catch, type ExecutionContext } from '@nestjs/common';
import { APP_FILTER, APP_GUARD, APP_INTERCEPTOR } from '@nestjs/core';
import { of } from 'rxjs';
import { globally } from './payments.js';

/** Where an app may put an interceptor. The place must make no difference. */
export const PLACEMENTS: [string, (interceptor: object) => object][] = [
  ['a global interceptor', (interceptor) => globally(APP_INTERCEPTOR, interceptor)],
  ["a handler's interceptor", (interceptor) => ({ inner: [interceptor] })],
];

/** What carries the user: GraphQL's request, or the message's context. */
export function holderOf(context: ExecutionContext) {
  return context.getType() === 'rpc' ? context.getArgByIndex(1) : context.getArgByIndex(2).req;
}

/** A global guard that puts these fields on each call's holder. */
export function authenticating(fields: () => object) {
  return globally(APP_GUARD, {
    canActivate: (context) => Boolean(Object.assign(holderOf(context), fields())),
  });
}

/** A global exception filter that notes each error, and answers with a value in its place. */
export function answeringFilter() {
  const caught: any[] = [];
  @Catch()
  class Answering {
    catch(error, host) {
      caught.push(error);
      return host.getType() === 'rpc' ? of({ at: 'filter' }) : { at: 'filter' };
    }
  }
  return { caught, providers: [{ provide: APP_FILTER, useClass: Answering }] };
}
