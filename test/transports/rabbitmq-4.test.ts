import { fork, type ChildProcess } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from '@jest/globals';
import { connect } from 'amqplib';
import pg from 'pg';
import { newSpace } from '../faults/stores.js';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { HAS_POSTGRES, INSTALL_POSTGRES, sharedPostgres } from '../support/postgres-server.js';
import {
  HAS_RABBITMQ_4,
  INSTALL_RABBITMQ_4,
  RABBITMQ_4,
  startRabbitMq,
} from '../support/rabbitmq-server.js';
import { startProxy } from '../support/tcp-proxy.js';
import { rabbitSuite } from './rabbitmq-suite.js';
import { closeLater } from './wires.js';

const EVENTS = 5000;
const PATIENCE_MS = 240_000;

/** Two processes of test/transports/consumer-process.ts. */
async function startConsumers(settings: object) {
  const reports: { type: string; unfinished?: number }[] = [];
  const env = { ...process.env, TSX_TSCONFIG_PATH: 'test/tsconfig.json' };

  async function start() {
    const child = fork('test/transports/consumer-process.ts', [JSON.stringify(settings)], {
      execArgv: ['--import', 'tsx'],
      env,
    });
    closeLater({ close: () => stop(child, 'SIGKILL') });
    child.on('message', (report: any) => reports.push(report));
    await Promise.race([once(child, 'message'), once(child, 'exit')]);
    expect(child.exitCode).toBeNull();
    return child;
  }
  async function stop(child: ChildProcess, signal: NodeJS.Signals) {
    if (child.kill(signal)) await once(child, 'exit');
  }

  const running = [await start(), await start()];
  return {
    count: (type: string) => reports.filter((report) => report.type === type).length,
    /** Loading takes seconds, so the successor is ready before the moment is awaited. */
    async killOne(moment: () => Promise<void>) {
      const successor = await start();
      await moment();
      await stop(running.shift()!, 'SIGKILL');
      successor.send('listen');
      running.push(successor);
    },
    listen: () => running.forEach((child) => child.send('listen')),
    async unfinished() {
      const before = reports.length;
      for (const child of running) child.send('count');
      return eventually(() => {
        const answers = reports.slice(before).filter(({ type }) => type === 'count');
        expect(answers).toHaveLength(running.length);
        return answers.reduce((sum, { unfinished }) => sum + unfinished!, 0);
      });
    },
    stopAll: () => Promise.all(running.map((child) => stop(child, 'SIGTERM'))),
  };
}

describeWith(HAS_RABBITMQ_4, INSTALL_RABBITMQ_4)('a message over RabbitMQ 4', () => {
  const brokerUrl = rabbitSuite(() => startRabbitMq(RABBITMQ_4));

  describeWith(HAS_POSTGRES, INSTALL_POSTGRES)('under kills and outages', () => {
    it(
      'gives each of 5,000 events, sent twice, its effects exactly once, and empties the queue',
      async () => {
        const database = await sharedPostgres();
        const pool = new pg.Pool({ connectionString: database.url });
        const store = new URL(database.url);
        const proxy = await startProxy(Number(store.port || 5432));
        store.port = String(proxy.port);
        const connection = await connect(brokerUrl());
        for (const part of [
          { close: database.stop },
          { close: () => pool.end() },
          proxy,
          connection,
        ])
          closeLater(part);

        const [schema, queue] = [newSpace(), randomUUID()];
        await pool.query(`CREATE SCHEMA ${schema};
          CREATE TABLE ${schema}.orders (event int);
          CREATE TABLE ${schema}.charges (event int, key text PRIMARY KEY)`);
        const rowsIn = async (table: string) => {
          const counts = 'count(*)::int AS rows, count(DISTINCT event)::int AS events';
          return (await pool.query(`SELECT ${counts} FROM ${schema}.${table}`)).rows[0];
        };
        // With the broker's default delivery limit, past which an event is simply gone.
        const queueOptions = { arguments: { 'x-queue-type': 'quorum' } };
        const channel = await connection.createConfirmChannel();
        await channel.assertQueue(queue, queueOptions);
        const send = (first: number, last: number) => {
          for (let id = first; id < last; id++) {
            // Half of the copies come at once, and the others later.
            const copies = id % 2 ? [id, id] : [id, EVENTS - 2 - id];
            for (const idempotencyKey of copies) {
              const event = { pattern: 'paid', data: { idempotencyKey } };
              channel.sendToQueue(queue, Buffer.from(JSON.stringify(event)));
            }
          }
          return channel.waitForConfirms();
        };

        const endingsFile = join(tmpdir(), `idempotency-endings-${queue}`);
        closeLater({ close: () => rm(endingsFile, { force: true }) });
        const consumers = await startConsumers({
          broker: { urls: [brokerUrl()], queue, queueOptions },
          storeUrl: store.href,
          providerUrl: database.url,
          schema,
          endingsFile,
        });
        consumers.listen();
        const faults = ['kill', 'outage', 'kill', 'cut', 'kill'];
        const share = EVENTS / faults.length;
        for (const [round, fault] of faults.entries()) {
          const underLoad = async () => {
            const { events } = await rowsIn('orders');
            await send(round * share, (round + 1) * share);
            await eventually(
              async () => expect((await rowsIn('orders')).events).toBeGreaterThan(events + 100),
              PATIENCE_MS,
            );
          };
          if (fault === 'kill') await consumers.killOne(underLoad);
          else await underLoad();
          if (fault === 'cut') proxy.cut();
          if (fault !== 'outage') continue;
          const before = consumers.count('storeUnavailable');
          proxy.refuse();
          await eventually(() =>
            expect(consumers.count('storeUnavailable')).toBeGreaterThan(before),
          );
          await sleep(2000);
          proxy.restore();
        }

        await eventually(async () => {
          await sleep(200);
          expect((await channel.checkQueue(queue)).messageCount).toBe(0);
          expect(await consumers.unfinished()).toBe(0);
        }, PATIENCE_MS);
        // The count leaves out what a consumer has not acknowledged, until that consumer ends.
        await consumers.stopAll();
        await eventually(async () =>
          expect(await channel.checkQueue(queue)).toMatchObject({ consumerCount: 0 }),
        );
        const eachOnce = { rows: EVENTS, events: EVENTS };
        expect([await rowsIn('orders'), await rowsIn('charges')]).toEqual([eachOnce, eachOnce]);
        expect((await channel.checkQueue(queue)).messageCount).toBe(0);
        // One copy would cover for the loss of the other, so each must have been seen to its end.
        const endings = Array.from({ length: EVENTS }, () => 0);
        for (const id of (await readFile(endingsFile, 'utf8')).trim().split('\n')) endings[id]++;
        expect(endings.filter((count) => count < 2)).toHaveLength(0);
        expect(consumers.count('dropped')).toBe(0);
        expect(consumers.count('recovering')).toBeGreaterThan(0);
      },
      2 * PATIENCE_MS,
    );
  });
});
