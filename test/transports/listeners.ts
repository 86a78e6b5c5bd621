import { Controller } from '@nestjs/common';
import { Ctx, EventPattern, Payload } from '@nestjs/microservices';
import {
  CurrentAttempt,
  Idempotent,
  MemoryBackend,
  type Attempt,
  type IdempotentOptions,
} from 'nestjs-idempotency-keys';
import { lastValueFrom } from 'rxjs';
import { startMicroservice, type Address, type Setup } from './wires.js';

export const EVENT = { order: 42, idempotencyKey: 'k' };

/** A store that several apps can share, and that fails every call while it `isAway`. */
export function storeWithOutages() {
  const memory = new MemoryBackend();
  const store = { isAway: false, calls: 0, backend: memory };
  store.backend = new Proxy(memory, {
    get(target, name) {
      if (name === 'inProcess' || name === 'stop') return undefined;
      const member = target[name];
      if (typeof member !== 'function') return member;
      return async (...args: unknown[]) => {
        store.calls++;
        if (store.isAway) throw new Error('The store is away.');
        return member.apply(target, args);
      };
    },
  });
  return store;
}

export interface ListenerSetup extends Setup {
  route?: IdempotentOptions;
  pattern?: unknown;
  server?: object;
}

export type Work = (call: { attempt: Attempt; run: number; event: any; context: any }) => unknown;

/** Starts an app whose guarded handler of the event `paid` does the given work. */
export async function startListener(
  address: Address,
  work: Work = () => undefined,
  { route, pattern = 'paid', server, options, ...setup }: ListenerSetup = {},
) {
  const received: unknown[] = [];
  @Controller()
  class Billing {
    @EventPattern(pattern)
    @Idempotent(route)
    paid(@Payload() event: unknown, @Ctx() context: any, @CurrentAttempt() attempt: Attempt) {
      return work({ attempt, run: received.push(event), event, context });
    }
  }
  const started = await startMicroservice(
    address,
    { controllers: [Billing], ...setup, options: { consumer: 'billing', ...options } },
    server,
  );
  return {
    ...started,
    received,
    emit: (event: unknown = EVENT, to = 'paid') =>
      lastValueFrom(started.client.emit(to, event), { defaultValue: undefined }),
    count: (type: string) => started.events.filter((each) => each === type).length,
  };
}
