import { expect, test } from '@jest/globals';
import { Mutation, Resolver } from '@nestjs/graphql';
import { Idempotent } from 'nestjs-idempotency-keys';
import { Subject } from 'rxjs';
import { eventually } from '../support/eventually.js';
import { startGraphql } from './wires.js';

test("a mutation's endless Observable is stopped once it outgrows maxResponseBytes", async () => {
  const source = new Subject<string>();
  @Resolver()
  class Exports {
    @Mutation('export')
    @Idempotent({ maxResponseBytes: 1000 })
    export() {
      return source;
    }
  }
  const typeDefs = 'type Query { ping: Int } type Mutation { export: String }';
  const { ask } = await startGraphql('Apollo', { typeDefs }, { providers: [Exports] });
  const reply = ask('mutation { export }', 'k');
  await eventually(() => expect(source.observed).toBe(true));
  for (let rows = 0; rows < 20; rows++) source.next('x'.repeat(100));
  source.complete();
  expect((await reply).errors).toMatchObject([{ message: expect.stringContaining('outgrown') }]);
});
