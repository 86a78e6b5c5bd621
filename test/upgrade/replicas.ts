import { execFile, fork, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { symlinkSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { ClientProxyFactory, Transport } from '@nestjs/microservices';
import { build } from 'esbuild';
import { firstValueFrom } from 'rxjs';
import type { Store } from '../faults/stores.js';
import { freePort } from '../support/programs.js';

/** The last commit that wrote format 1. */
const OLD_COMMIT = '4ffe9ac';
export const HAS_HISTORY = spawnSync('git', ['cat-file', '-e', OLD_COMMIT]).status === 0;

const run = promisify(execFile);

/** Builds both releases and the replica's program in `folder`, on this checkout's dependencies. */
export async function buildReleases(folder: string) {
  const files = ['src', 'package.json', 'tsconfig.json', 'tsconfig.build.json'];
  await run('git', ['archive', '-o', join(folder, 'old.tar'), OLD_COMMIT, ...files]);
  await run('tar', ['-xf', 'old.tar'], { cwd: folder });
  symlinkSync(resolve('node_modules'), join(folder, 'node_modules'));
  const tsc = ['node_modules/typescript/bin/tsc', '-p', 'tsconfig.build.json', '--noCheck'];
  const esbuild = { format: 'esm', platform: 'node', tsconfig: 'test/tsconfig.json' } as const;
  await Promise.all([
    run(process.execPath, [...tsc, '--declaration', 'false', '--outDir', 'old'], { cwd: folder }),
    build({ ...esbuild, entryPoints: ['src/**/*.ts'], outdir: join(folder, 'new') }),
    build({
      ...esbuild,
      entryPoints: ['test/upgrade/*-process.ts', 'test/upgrade/ledger.ts'],
      outdir: folder,
    }),
  ]);
}

export interface Call {
  way?: 'http' | 'service' | 'graphql' | 'message';
  key: string;
  amount?: number;
  path?: string;
  headers?: Record<string, string>;
  /** What authentication puts on the request. */
  signedIn?: object;
  /** The options of a call of the service. */
  options?: object;
}

export type Replica = Awaited<ReturnType<typeof loadReplica>>;

/** A process that has loaded its code, and leaves the store alone until `start()`. */
export async function loadReplica(
  release: 'old' | 'new',
  setup: { folder: string; store: Store; ledger: string; options: object },
) {
  const library = pathToFileURL(join(setup.folder, release)).href;
  const messagePort = await freePort();
  const args = [JSON.stringify({ ...setup, release, library, messagePort })];
  const child = fork(join(setup.folder, 'replica-process.js'), args, { execArgv: [] });
  const ended = once(child, 'exit');
  const nextMessage = async () => {
    const [message] = await Promise.race([once(child, 'message'), ended]);
    if (typeof message !== 'string') throw new Error(`The ${release} replica has ended.`);
    return message;
  };
  const messages = ClientProxyFactory.create({
    transport: Transport.TCP,
    options: { host: '127.0.0.1', port: messagePort },
  });
  let url: string;
  await nextMessage();

  async function post(path: string, content: unknown, given: object = {}) {
    const isForm = content instanceof FormData;
    const response = await fetch(url + path, {
      method: 'POST',
      headers: { ...(!isForm && { 'content-type': 'application/json' }), ...given },
      body: isForm ? content : JSON.stringify(content),
    });
    const { status, headers } = response;
    const body: any = await response.json();
    return { status, headers, body };
  }

  /** What the caller gets. Of a refusal only the code counts, as its wording may change. */
  async function send(call: Call): Promise<Record<string, any>> {
    const { way = 'http', key, amount = 45, path = '/pay?currency=EUR', options } = call;
    const headers = {
      'idempotency-key': key,
      ...(call.signedIn && { 'x-signed-in': JSON.stringify(call.signedIn) }),
      ...call.headers,
    };
    if (way === 'message') {
      return firstValueFrom(messages.send('pay', { amount, idempotencyKey: key })).then(
        (body) => ({ body }),
        (error) => refusalIn(error) ?? { error },
      );
    }
    if (way === 'graphql') {
      const query = `mutation { pay(amount: ${amount}) { receipt release note } }`;
      const { data, errors } = (await post('/graphql', { query }, headers)).body;
      return errors ? (refusalIn(errors[0].extensions) ?? { errors }) : { body: data.pay };
    }
    if (way === 'service') {
      const { status, body } = await post('/service', { key, payload: { amount }, ...options });
      return refusalIn(body) ?? { status, body };
    }
    const reply = await post(path, path === '/upload' ? invoiceOver(amount) : { amount }, headers);
    const kept = ['content-type', 'location'].map((name) => reply.headers.get(name));
    return refusalIn(reply.body) ?? { status: reply.status, headers: kept, body: reply.body };
  }

  return {
    send,
    async start() {
      child.send('start');
      url = await nextMessage();
    },
    /** Calls `listUnknown`, `inspect` or `resolve`. A record comes with its derived key. */
    async operate(method: string, ...args: unknown[]) {
      const { status, body } = await post(`/operator/${method}`, args);
      if (status !== 201) throw new Error(`${method} failed: ${JSON.stringify(body)}`);
      return body;
    },
    /** Lets work that hangs go on. */
    finish: (key: string) => child.send(`finish ${key}`),
    async kill() {
      child.kill('SIGKILL');
      await Promise.all([ended, messages.close()]);
    },
  };
}

function refusalIn({ code }: { code?: string }) {
  return code?.startsWith('IDEMPOTENCY_')
    ? { refusal: code.replace('IDEMPOTENCY_', '') }
    : undefined;
}

function invoiceOver(amount: number) {
  const form = new FormData();
  form.set('customer', 'Ada');
  form.set('invoice', new Blob([`Pay ${amount}`], { type: 'text/plain' }), 'invoice.txt');
  return form;
}
