import 'reflect-metadata';
import { Controller, HttpException, Post, UseInterceptors } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import {
  CurrentAttempt,
  IdempotencyModule,
  IdempotencyService,
  Idempotent,
  type Attempt,
  type IdempotencyModuleOptions,
  type IdempotentOptions,
} from 'nestjs-idempotency-keys';
import { send } from '../../support/client.js';
import type { Database } from './database.js';

export const ENTRIES = ['express', 'fastify', 'run()'] as const;

export interface ShopSetup {
  database: Database;
  url: string;
  library: string;
  entry: (typeof ENTRIES)[number];
  poolSize?: number;
  transaction?: IdempotentOptions['transaction'];
  options?: IdempotencyModuleOptions;
  interceptors?: any[];
  /** As if the process had stopped: it renews no lease, and gives no transaction up. */
  stalls?: boolean;
}

export interface Visit {
  attempt: Attempt<any>;
  insert: () => Promise<number>;
  execute: (sql: string) => Promise<unknown>;
}

/** Places at which a test steps into one attempt. */
export interface Script {
  beforeBegin?: () => unknown;
  /** In place of the one insert. */
  work?: (visit: Visit) => Promise<unknown>;
  beforeCommit?: (visit: Visit) => unknown;
  afterCommit?: () => unknown;
}

export type Shop = Awaited<ReturnType<typeof openShop>>;

/** An app whose one operation adds an order in a transaction and answers with its id. */
export async function openShop(setup: ShopSetup) {
  const { url, entry, poolSize = 10, transaction = true, interceptors = [] } = setup;
  const opened = await setup.database.open(url, { library: setup.library, size: poolSize });
  const { library, backend } = opened;
  const scripts = new Map<string, Script>();
  const underWay = new Map<unknown, [Script, Visit]>();
  const runs: string[] = [];

  if (setup.stalls) backend.renew = () => Promise.reject(new Error('The process has stopped.'));
  const run = backend.transactions.run.bind(backend.transactions);
  backend.transactions.run = async (isolation, body, limit) => {
    let script: Script | undefined;
    let visit: Visit;
    for (const [key, next] of scripts)
      if (next.beforeBegin && scripts.delete(key)) next.beforeBegin();
    await run(
      isolation,
      async (open) => {
        await body(open);
        [script, visit] = underWay.get(open.tx)!;
        await script.beforeCommit?.(visit);
      },
      setup.stalls ? undefined : limit,
    );
    await script?.afterCommit?.();
  };

  async function work(attempt: Attempt<any>) {
    const { key, tx } = attempt;
    const script = scripts.get(key) ?? {};
    const visit = {
      attempt,
      insert: () => library.insert(tx, key),
      execute: (sql: string) => library.execute(tx, sql),
    };
    scripts.delete(key);
    underWay.set(tx, [script, visit]);
    runs.push(key);
    return { id: await (script.work ? script.work(visit) : visit.insert()) };
  }

  @Controller()
  @UseInterceptors(...interceptors)
  class Orders {
    @Post()
    @Idempotent({ transaction })
    add(@CurrentAttempt() attempt: any) {
      return work(attempt);
    }
  }

  const imports = [IdempotencyModule.forRoot({ backend, ...setup.options })];
  const app = await NestFactory.create(
    { module: class Root {}, imports, controllers: [Orders] } as any,
    entry === 'fastify' ? new FastifyAdapter() : new ExpressAdapter(),
    { logger: false, abortOnError: false },
  );
  await app.listen(0, '127.0.0.1');
  const address = await app.getUrl();
  const service = app.get(IdempotencyService);

  return {
    service,
    backend,
    insert: library.insert,
    runsOf: (key: string) => runs.filter((each) => each === key).length,

    /** `script` steers the next attempt on the key, and no later one. */
    async order(
      key: string,
      script?: Script,
    ): Promise<{ status: number; id?: any; code?: string }> {
      if (script) scripts.set(key, script);
      if (entry !== 'run()') {
        const { status, json, code } = await send(address, { key });
        return { status, id: json?.id, code };
      }
      try {
        return { status: 201, ...(await service.run({ scope: 'orders', key, transaction }, work)) };
      } catch (error: any) {
        const status = error instanceof HttpException ? error.getStatus() : 500;
        return { status, code: error.code?.replace('IDEMPOTENCY_', '') };
      }
    },

    async close() {
      await app.close();
      await opened.close();
    },
  };
}
