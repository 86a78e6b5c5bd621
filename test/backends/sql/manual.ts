import { readFileSync } from 'node:fs';
import { describe, expect, test } from '@jest/globals';
import { NestFactory } from '@nestjs/core';
import { IdempotencyModule, IdempotencyService } from 'nestjs-idempotency-keys';
import { runBlock } from '../../support/recipe.js';
import { ORMS } from './orms.js';
import type { Workshop } from './workshop.js';

const PAGE = readFileSync(new URL('../../../docs/transactions.md', import.meta.url), 'utf8');
const BLOCKS = Array.from(PAGE.matchAll(/^```[jt]s\n(.*?)^```/gms), ([, code]) => code!);

export interface Example {
  /** Text that only this block has. */
  marker: string;
  /** What the block only declares. */
  borrowed?: Record<string, unknown>;
  /** What it injects. */
  providers?: object[];
  /** The module of the generated client of Prisma. */
  prisma?: string;
  /** For a block that does not show one. */
  addOrder?(key: string, attempt: any): Promise<unknown>;
}

/** Runs a block of the page as the app's set-up, and its `addOrder` through a rollback and a replay. */
export async function expectExampleWorks(workshop: Workshop, example: Example) {
  const { marker, borrowed, providers = [], prisma = '' } = example;
  let source = BLOCKS.find((code) => code.includes(marker))!;
  source = source.replace('./generated/prisma/client.js', prisma);
  if (workshop.server.url.startsWith('mysql')) {
    source = source.replaceAll('/postgres', '/mysql').replaceAll('PostgresBackend', 'MysqlBackend');
  }
  const block = await runBlock(source, borrowed);
  const { backend, idempotency = IdempotencyModule.forRoot({ backend }) } = block;
  const { addOrder } = { ...example, ...block };
  const database = { module: class Database {}, global: true, providers, exports: providers };
  const app = await NestFactory.createApplicationContext(
    { module: class Root {}, imports: [database, idempotency] },
    { logger: false, abortOnError: false },
  );
  workshop.afterTest(() => block.prisma?.$disconnect());
  workshop.afterTest(() => app.close());
  const { key } = workshop;
  const run = (work) =>
    app.get(IdempotencyService).run({ scope: 'manual', key, transaction: true }, work);
  const add = (attempt) => addOrder(key, attempt);
  const fail = (attempt) => add(attempt).then(() => Promise.reject(new Error('Out of stock.')));
  await expect(run(fail)).rejects.toThrow('Out of stock.');
  expect(await workshop.rows()).toBe(0);
  await run(add);
  await run(add);
  expect(await workshop.rows()).toBe(1);
}

/** The examples that serve on both databases. */
export function describeManual(workshop: Workshop) {
  async function open(name: keyof typeof ORMS): Promise<any> {
    const { adapters } = workshop.database;
    const library = await ORMS[name]({ url: workshop.server.url, size: 3, adapters });
    workshop.afterTest(() => library.close());
    return library;
  }

  describe("the manual's example", () => {
    test('of TypeORM works', async () => {
      const { orm } = await open('TypeORM');
      const providers = [{ provide: orm.constructor, useValue: orm }];
      const borrowed = { Order: 'orders' };
      await expectExampleWorks(workshop, {
        marker: 'adapter: typeOrmAdapter(',
        providers,
        borrowed,
      });
    });

    test('of Knex works', async () => {
      const { orm: knex } = await open('Knex');
      await expectExampleWorks(workshop, { marker: 'knexAdapter(', borrowed: { knex } });
    });

    test('of Sequelize works', async () => {
      const { orm: sequelize } = await open('Sequelize');
      const borrowed = { sequelize, Order: sequelize.models.orders };
      await expectExampleWorks(workshop, { marker: 'sequelizeAdapter(', borrowed });
    });

    test('of MikroORM works', async () => {
      const { orm } = await open('MikroORM');
      const borrowed = { orm, Order: 'Order' };
      await expectExampleWorks(workshop, { marker: 'mikroOrmAdapter(', borrowed });
    });

    test('of @nestjs-cls/transactional works', async () => {
      const { orm, host, insert } = await open('@nestjs-cls/transactional');
      const providers = [orm, host].map((it) => ({ provide: it.constructor, useValue: it }));
      const addOrder = (key) => insert(undefined, key);
      await expectExampleWorks(workshop, { marker: 'clsAdapter(', providers, addOrder });
    });
  });
}
