import { describe, expect, it } from '@jest/globals';
import { ValidationPipe } from '@nestjs/common';
import {
  Args,
  createUnionType,
  Field,
  Int,
  InterfaceType,
  Mutation,
  ObjectType,
  Parent,
  Query,
  ResolveField,
  Resolver,
} from '@nestjs/graphql';
import { GraphQLScalarType } from 'graphql';
import { Idempotent, MemoryBackend } from 'nestjs-idempotency-keys';
import { eventually } from '../support/eventually.js';
import { timeOutOnce } from '../support/interceptors.js';
import { pausedWork } from '../support/latch.js';
import { sharedSuite } from './shared-suite.js';
import { DRIVERS, graphqlWire, startGraphql } from './wires.js';

class Money {
  #cents: number;
  constructor(cents: number) {
    this.#cents = cents;
  }
  format() {
    return (this.#cents / 100).toFixed(2);
  }
}

const MoneyScalar = new GraphQLScalarType({
  name: 'Money',
  serialize: (money) => (money as Money).format(),
  parseValue: (text) => new Money(Math.round(Number(text) * 100)),
});
const AnyScalar = new GraphQLScalarType({ name: 'Any' });

@InterfaceType()
abstract class Paper {
  @Field(() => Int) id!: number;
}

@ObjectType({ implements: () => [Paper] })
class Invoice implements Paper {
  id!: number;
  @Field(() => MoneyScalar) total = new Money(4550);
  @Field(() => Date) issued = new Date(86_400_000);
  @Field(() => AnyScalar) notes = { '@sameAs': 0, '@@x': [{ '@leaf': ['Money', '1'] }] };
  @Field(() => [Line]) lines = [new Line(this), new Line(this)];
  customerId = 12;

  constructor(id: number) {
    this.id = id;
  }

  @Field(() => String, { name: 'title' })
  get heading() {
    return `Invoice ${this.id}`;
  }

  customerName() {
    return `Customer ${this.customerId}`;
  }
}

@ObjectType()
class Line {
  @Field(() => Invoice) invoice: object;
  @Field(() => Int) quantity = Promise.resolve(3);

  constructor(invoice: object) {
    this.invoice = invoice;
  }
}

@ObjectType()
class Refund {
  @Field(() => String) reason!: string;
}

/** As an ORM's entity: not the schema's class, and with its data behind getters. */
class RefundRow {
  #reason = 'damaged';
  get reason() {
    return this.#reason;
  }
}

const ByClass = createUnionType({ name: 'ByClass', types: () => [Invoice, Refund] });
const ByTest = createUnionType({
  name: 'ByTest',
  types: () => [Invoice, Refund],
  resolveType: (value) => (value instanceof RefundRow ? Refund : Invoice),
});

let runs = 0;

@Idempotent()
@Resolver(() => Invoice)
class Billing {
  @Query(() => Invoice)
  latest() {
    return new Invoice(0);
  }

  @ResolveField(() => String)
  customer(@Parent() invoice: Invoice) {
    return invoice.customerName();
  }

  @Mutation(() => Int)
  count(
    @Args('by', { type: () => Int }) by: number,
    @Args('idempotencyKey', { type: () => String, nullable: true }) _key?: string,
  ) {
    return (runs += by);
  }

  @Mutation(() => Int)
  other(@Args('by', { type: () => Int }) by: number) {
    return (runs += by);
  }

  @Mutation(() => Invoice)
  bill() {
    return new Invoice(++runs);
  }

  @Mutation(() => Paper)
  paper() {
    return new Invoice(++runs);
  }

  @Mutation(() => [ByClass])
  byClass() {
    return new Set([new Invoice(++runs), Object.assign(new Refund(), { reason: 'late' })]);
  }

  @Mutation(() => [AnyScalar])
  notes() {
    return [++runs, { unstorable: Symbol('note') }].values();
  }

  @Mutation(() => ByTest)
  byTest() {
    runs++;
    return new RefundRow();
  }
}

describe.each(DRIVERS)('a mutation on %s', (driver) => {
  sharedSuite(graphqlWire(driver));

  it('runs once when a timeout in HTTP middleware answers first, and replays its result', async () => {
    const work = pausedWork();
    let charges = 0;
    @Resolver()
    class Payments {
      @Mutation('pay') @Idempotent() pay() {
        return work.run().then(() => ++charges);
      }
    }
    const { ask, send } = await startGraphql(
      driver,
      { typeDefs: 'type Query { ping: Int } type Mutation { pay: Int }' },
      { providers: [Payments], configure: timeOutOnce(work) },
    );
    const query = 'mutation { pay }';
    expect((await send('/graphql', { key: 'k', body: { query } })).status).toBe(503);
    expect((await ask(query, 'k')).errors[0].extensions.code).toBe('IDEMPOTENCY_IN_PROGRESS');
    work.end();
    await eventually(async () => expect(await ask(query, 'k')).toEqual({ data: { pay: 1 } }));
    expect(charges).toBe(1);
  });

  function start(schema = {}, backend = new MemoryBackend()) {
    runs = 0;
    return startGraphql(
      driver,
      { autoSchemaFile: true, ...schema },
      {
        providers: [Billing],
        options: { backend },
        configure: (app) => app.useGlobalPipes(new ValidationPipe({ transform: true })),
      },
    );
  }

  it('takes its key from the header or, before that, from the argument', async () => {
    const { ask } = await start();
    const once = { data: { count: 1 } };
    expect(await ask('mutation { count(by: 1) }', '"k"')).toEqual(once);
    expect(await ask('mutation { count(by: 1, idempotencyKey: "k") }')).toEqual(once);
    expect(await ask('mutation { count(by: 1, idempotencyKey: "k") }', 'x')).toEqual(once);
    expect(runs).toBe(1);
  });

  it('has a record for each field and alias of a request', async () => {
    const { ask } = await start();
    const query = 'mutation { a: count(by: 1) b: count(by: 1) other(by: 1) }';
    const expected = { data: { a: 1, b: 2, other: 3 } };
    expect([await ask(query, 'k'), await ask(query, 'k')]).toEqual([expected, expected]);
    const { errors } = await ask('mutation { a: other(by: 1) }', 'k');
    expect(errors[0].extensions).toEqual({ code: 'IDEMPOTENCY_PAYLOAD_MISMATCH', status: 422 });
    expect(runs).toBe(3);
  });

  it('is not replayed to other credentials or under another host name', async () => {
    const { ask, logged } = await start();
    const query = 'mutation { count(by: 1) }';
    const ann = { authorization: 'ann', host: 'a.test' };
    await ask(query, 'k', ann);
    for (const [change, code] of [
      [{ authorization: 'bob' }, 'IDEMPOTENCY_CALLER_MISMATCH'],
      [{ host: 'b.test' }, 'IDEMPOTENCY_PAYLOAD_MISMATCH'],
    ] as const) {
      const { errors } = await ask(query, 'k', { ...ann, ...change });
      expect(errors[0].extensions.code).toBe(code);
    }
    expect([runs, logged]).toEqual([1, []]);
  });

  it('belongs to the user that a context function sets', async () => {
    const context = (given) => ({ user: { id: (given.req ?? given).headers['x-user'] } });
    const { ask } = await start({ context });
    const count = async (user: string) =>
      (await ask('mutation { count(by: 1) }', 'k', { 'x-user': user })).data.count;
    expect([await count('ann'), await count('bob'), await count('ann')]).toEqual([1, 2, 1]);
  });

  it('leaves the queries and field resolvers of a decorated class alone', async () => {
    const { ask } = await start({ fieldResolverEnhancers: ['interceptors'] });
    expect(await ask('{ latest { customer } }')).toEqual({
      data: { latest: { customer: 'Customer 12' } },
    });
  });

  it.each([
    [
      'getters, methods, scalars, promises and cycles',
      'bill { title customer total issued notes lines { quantity invoice { title } } }',
      {
        title: 'Invoice 1',
        customer: 'Customer 12',
        total: '45.50',
        issued: '1970-01-02T00:00:00.000Z',
        notes: new Invoice(0).notes,
        lines: [1, 2].map(() => ({ quantity: 3, invoice: { title: 'Invoice 1' } })),
      },
    ],
    ['an interface', 'paper { __typename id }', { __typename: 'Invoice', id: 1 }],
    [
      'a union that is resolved by class',
      'byClass { ... on Invoice { id } ... on Refund { reason } }',
      [{ id: 1 }, { reason: 'late' }],
    ],
    [
      'a union whose resolveType tests for an entity',
      'byTest { __typename ... on Refund { reason } }',
      { __typename: 'Refund', reason: 'damaged' },
    ],
  ])('replays %s, also in another app', async (_, field, result) => {
    const backend = new MemoryBackend();
    const schema = driver === 'Mercurius' ? { jit: 1 } : {};
    const apps = [await start(schema, backend), await start(schema, backend)];
    // Mercurius compiles a query that it has seen before.
    for (const { ask } of [...apps, ...apps, ...apps]) {
      expect(await ask(`mutation { result: ${field} }`, 'k')).toEqual({ data: { result } });
    }
    expect(runs).toBe(1);
  });

  it('answers a retry that selects other fields', async () => {
    const { ask } = await start();
    await ask('mutation { bill { id } }', 'k');
    expect(await ask('mutation { bill { title total lines { quantity } } }', 'k')).toEqual({
      data: {
        bill: { title: 'Invoice 1', total: '45.50', lines: [{ quantity: 3 }, { quantity: 3 }] },
      },
    });
  });

  it("gives the first caller all of an iterator's items although they cannot be stored", async () => {
    const { ask } = await start();
    expect(await ask('mutation { notes }', 'k')).toEqual({ data: { notes: [1, {}] } });
    expect(JSON.stringify(await ask('mutation { notes }', 'k'))).toContain('RESPONSE_NOT_KEPT');
  });

  it('refuses to start with the decorator on a query', async () => {
    @Resolver()
    class Reports {
      @Query(() => Int)
      @Idempotent()
      total() {
        return 0;
      }
    }
    await expect(
      startGraphql(driver, { autoSchemaFile: true }, { providers: [Reports] }),
    ).rejects.toThrow('Reports.total is not a @Mutation()');
  });
});
