import { fork, type ChildProcess } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect } from '@jest/globals';
import type { IdempotencyModuleOptions } from 'nestjs-idempotency-keys';
import { bundleInto } from '../support/bundle.js';
import { send, type Answer, type Sent } from '../support/client.js';
import { eventually } from '../support/eventually.js';
import type { Store } from './stores.js';

/** The lease of the routes `leased` and `rerun`. A process may stall for two thirds of it. */
export const LEASE_MS = 2400;

export interface ProcessSetup {
  store: Store;
  options?: IdempotencyModuleOptions;
  clockOffsetMs?: number;
  platform?: 'express' | 'fastify' | 'http2';
  forceCloseConnections?: boolean;
  /** What listens for SIGTERM. Default: Nest's shutdown hooks. */
  listener?: 'hooks' | 'none' | 'own' | 'signal-exit' | 'sends-again';
  /** The hook of an imported module that closes the client. Default: `onApplicationShutdown`. */
  closesIn?: 'onModuleDestroy' | 'beforeApplicationShutdown';
  /** Runs four workers beside the server, which take one job after another until the process ends. */
  hasWorkers?: boolean;
}

export interface Entry {
  event: 'charged' | 'aborted' | 'refused';
  key: string;
  recovering: boolean;
  derived: string;
  pid: number;
}

export type Route = 'default' | 'leased' | 'rerun' | 'waiting' | 'brief';
export type Fleet = ReturnType<typeof newFleet>;
export type Payments = Awaited<ReturnType<Fleet['start']>>[number];

/** A reply in a word: `ran`, `replayed`, or the code of the refusal. */
export function gist({ status, replayed, code }: Answer) {
  return status === 201 ? (replayed ? 'replayed' : 'ran') : `${status} ${code}`;
}

function nextMessage(child: ChildProcess) {
  return new Promise<string>((resolve, reject) => {
    child.once('message', resolve);
    child.once('exit', (code, signal) => reject(new Error(`The app ended: ${code ?? signal}`)));
  });
}

/** App processes that write their side effects to one ledger. */
export function newFleet() {
  const folder = mkdtempSync(join(tmpdir(), 'idempotency-ledger-'));
  const ledger = join(folder, 'ledger');
  const script = bundleInto(folder, 'test/faults/payments-process.ts');
  const children: ChildProcess[] = [];
  writeFileSync(ledger, '');

  function entries(event: Entry['event'], key?: string) {
    const lines = readFileSync(ledger, 'utf8').split('\n').slice(0, -1);
    return lines
      .map((line): Entry => JSON.parse(line))
      .filter((entry) => entry.event === event && entry.key === (key ?? entry.key));
  }

  async function listen(child: ChildProcess) {
    child.send('start');
    const url = await nextMessage(child);
    const pay = (route: Route, key: string, sent?: Sent) =>
      send(`${url}/${route}`, { key, body: { amount: 45 }, ...sent });
    const finish = (key: string) => void child.send(`finish ${key}`);
    return {
      child,
      url,
      pay,
      finish,
      /** Retries until the reply is as wanted. */
      payUntil: (wanted: string, route: Route, key: string) =>
        eventually(async () => {
          const answer = await pay(route, key);
          expect(gist(answer)).toBe(wanted);
          return answer;
        }),
      /** Starts a payment that charges and then waits for `finish`. */
      async hold(route: Route, { key = randomUUID() as string, ...sent }: Sent = {}) {
        const reply = pay(route, key as string, { headers: { 'x-hold': 'yes' }, ...sent });
        reply.catch(() => undefined);
        await eventually(() => expect(entries('charged', key as string)).not.toEqual([]));
        return { key: key as string, reply };
      },
      /** Resolves once Nest has begun to shut down. */
      terminate() {
        child.kill('SIGTERM');
        return nextMessage(child);
      },
    };
  }

  return {
    charges: (key?: string) => entries('charged', key),
    refusedJobs: ({ child }: { child: ChildProcess }) =>
      entries('refused').filter(({ pid }) => pid === child.pid),
    aborts: (key: string) => entries('aborted', key),
    /** Loads the processes, and then has them all start their backends in the same moment. */
    async start(...setups: ProcessSetup[]) {
      const started = setups.map((setup) =>
        fork(script, [JSON.stringify({ ...setup, ledger, leaseMs: LEASE_MS })], {
          execArgv: [],
        }),
      );
      children.push(...started);
      await Promise.all(started.map(nextMessage));
      return Promise.all(started.map(listen));
    },
    async stop() {
      await Promise.all(
        children.map(async (child) => child.kill('SIGKILL') && once(child, 'exit')),
      );
      rmSync(folder, { recursive: true });
    },
  };
}
