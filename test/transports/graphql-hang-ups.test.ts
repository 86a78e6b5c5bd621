import { once } from 'node:events';
import { expect, jest, test } from '@jest/globals';
import { Mutation, Resolver } from '@nestjs/graphql';
import { Idempotent } from 'nestjs-idempotency-keys';
import { TestBackend } from 'nestjs-idempotency-keys/testing';
import { eventually } from '../support/eventually.js';
import { latch } from '../support/latch.js';
import { DRIVERS, startGraphql } from './wires.js';

test.each(DRIVERS)(
  'on %s, a mutation whose client leaves while it waits for its transaction frees its key',
  async (driver) => {
    let runs = 0;
    @Resolver()
    class Payments {
      @Mutation('pay')
      @Idempotent({ transaction: true })
      pay() {
        return ++runs;
      }
    }
    const backend = new TestBackend();
    const queued = latch();
    jest.spyOn(backend.transactions, 'run').mockImplementationOnce(async (_level, _body, limit) => {
      queued.open();
      await once(limit!.signal, 'abort');
      throw limit!.signal.reason;
    });
    const typeDefs = 'type Query { ping: Int } type Mutation { pay: Int }';
    const setup = { providers: [Payments], options: { backend } };
    const { send, ask } = await startGraphql(driver, { typeDefs }, setup);

    const [query, client] = ['mutation { pay }', new AbortController()];
    const left = send('/graphql', { key: 'k1', body: { query }, signal: client.signal });
    await queued.opened;
    client.abort();
    await expect(left).rejects.toThrow();
    await eventually(async () => expect(await ask(query, 'k1')).toEqual({ data: { pay: 1 } }));
  },
);
