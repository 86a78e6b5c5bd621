import { randomUUID } from 'node:crypto';
import { afterAll, afterEach, beforeAll, beforeEach } from '@jest/globals';
import { Controller, Post, UseInterceptors } from '@nestjs/common';
import { CurrentAttempt, Idempotent } from 'nestjs-idempotency-keys';
import { startApp } from '../../support/app.js';
import { send } from '../../support/client.js';
import type { Database, Server } from './database.js';
import type { Library } from './orms.js';
import '../../support/nest-for-commonjs.js';

export const MODES = ['a handler', 'a step'] as const;

export interface Visit {
  attempt: any;
  tx: any;
  insert: () => Promise<number>;
  execute: (sql: string) => Promise<any>;
}

export type Work = (visit: Visit) => unknown;

export interface Setup {
  /** Its name, or a function that opens it on the pool. */
  library?: string | ((pool: any) => Promise<Library>);
  mode: (typeof MODES)[number];
  platform?: 'express' | 'fastify';
  size?: number;
  pool?: object;
  schema?: string;
  storeTimeoutMs?: number;
  /** What the handler does before its transactional step. */
  before?: (attempt: any) => unknown;
  interceptors?: any[];
}

/** A server with a table of orders, and apps on it whose transaction is a handler or a step. */
export function useWorkshop<Started extends Server>(database: Database<Started>) {
  const closers: (() => unknown)[] = [];

  const workshop = {
    database,
    /** Ends something after the test, in reverse order. */
    afterTest: (close: () => unknown) => void closers.push(close),
    server: undefined as unknown as Started,
    key: '',
    rows: async (key = workshop.key): Promise<number> =>
      (await workshop.server.query(`SELECT id FROM orders WHERE orders.key = '${key}'`)).length,

    async open(setup: Setup) {
      const { mode, platform } = setup;
      const opened = await database.open(workshop.server.url, { size: 2, ...setup });
      const { pool, library, backend } = opened;
      const option = mode === 'a step' ? { steps: true } : { transaction: true };
      const works = new Map<string, Work>();
      const responses = new Map<string, any>();
      const runs: string[] = [];

      async function perform(attempt, work: Work = ({ insert }) => insert()) {
        const visit = (tx) => {
          runs.push(attempt.key);
          const insert = () => library.insert(tx, attempt.key);
          return work({ attempt, tx, insert, execute: (sql) => library.execute(tx, sql) });
        };
        if (mode === 'a handler') return visit(attempt.tx);
        await setup.before?.(attempt);
        return attempt.step('order', ({ tx }) => visit(tx), { transaction: true });
      }

      @Controller()
      @UseInterceptors(...(setup.interceptors ?? []))
      class Orders {
        @Post()
        @Idempotent(option)
        async add(@CurrentAttempt() attempt: any) {
          return { id: await perform(attempt, works.get(attempt.key)) };
        }
      }

      const { app, service } = await startApp({
        platform,
        options: { backend, storeTimeoutMs: setup.storeTimeoutMs ?? 30_000 },
        controllers: [Orders],
      });
      app.getHttpServer().on('request', ({ headers }, response) => {
        responses.set(headers['idempotency-key'], response);
      });
      const address = await app.getUrl();
      closers.push(async () => {
        await app.close();
        await opened.close();
      });

      return {
        pool,
        orm: library.orm,
        backend,
        service,
        runs,
        responseTo: (key: string) => responses.get(key),
        run: (work?: Work, call = {}): Promise<any> =>
          service.run({ scope: 'orders', key: workshop.key, ...option, ...call }, (attempt) =>
            perform(attempt, work),
          ),
        post(key: string, work?: Work, signal?: AbortSignal) {
          if (work) works.set(key, work);
          return send(address, { key, signal });
        },
      };
    },
  };

  beforeAll(async () => {
    workshop.server = await database.start();
  }, 120_000);
  beforeEach(() => void (workshop.key = randomUUID()));
  afterEach(async () => {
    for (const close of closers.splice(0).reverse()) await close();
  });
  afterAll(() => workshop.server.stop());
  return workshop;
}

export type Workshop = ReturnType<typeof useWorkshop>;
