import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { Agent, request, type OutgoingHttpHeaders } from 'node:http';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import type { AppMessage, AppSetup, Reply } from './protocol.js';
import type { Providers } from './providers.js';

const REQUEST_LIMIT_MS = 60_000;

/** One file starts several times faster than the sources, and a run starts it again after each kill. */
export async function bundleApp(outfile: string): Promise<void> {
  await build({
    entryPoints: [fileURLToPath(new URL('app.ts', import.meta.url))],
    outfile,
    bundle: true,
    platform: 'node',
    format: 'esm',
    logLevel: 'error',
    banner: {
      js: "const require = process.getBuiltinModule('module').createRequire(import.meta.url);",
    },
    // Optional packages that the app never loads.
    external: [
      '@nestjs/graphql',
      '@nestjs/microservices',
      '@nestjs/swagger',
      '@nestjs/websockets',
      '@fastify/static',
      '@fastify/view',
      'class-transformer',
      'class-validator',
    ],
  });
}

/** One of the app's replicas, through all its lives. */
export class AppProcess {
  /** The keys whose handlers wait for `letGo`. */
  readonly holding = new Set<string>();
  private readonly agent = new Agent({ keepAlive: true });
  private child: ChildProcess | undefined;
  /** Unset while the process is down, since its port may go to somebody else. */
  private port: string | undefined;

  /** `onCrash` hears of an end that `kill` did not cause. */
  constructor(
    private readonly bundle: string,
    private readonly setup: AppSetup,
    private readonly providers: Providers,
    private readonly onCrash: (error: Error) => void,
  ) {}

  start(): Promise<void> {
    const child = fork(this.bundle, [JSON.stringify(this.setup)], { execArgv: [] });
    this.child = child;
    child.on('error', this.onCrash).on('exit', (code, signal) => {
      if (this.child !== child) return;
      this.onCrash(new Error(`The ${this.setup.platform} app ended by itself: ${code ?? signal}.`));
    });
    return new Promise((resolve) => {
      child.on('message', (message: AppMessage) => {
        if ('call' in message) {
          const { call, callNumber } = message;
          // The callback takes the error of an answer to a process that was killed meanwhile.
          return this.providers.serve(call, this, (effect) =>
            child.send({ callNumber, effect }, () => undefined),
          );
        }
        if ('holding' in message) return void this.holding.add(message.holding);
        this.port = new URL(message.listening).port;
        resolve();
      });
    });
  }

  async kill(): Promise<void> {
    const { child } = this;
    this.child = this.port = undefined;
    if (child?.kill('SIGKILL')) await once(child, 'exit');
  }

  pause(): void {
    this.child?.kill('SIGSTOP');
  }

  wake(): void {
    this.child?.kill('SIGCONT');
  }

  letGo(key: string): void {
    if (this.holding.delete(key)) this.child?.send(key);
  }

  get isUp(): boolean {
    return this.port !== undefined;
  }

  /** Rejects unless a whole reply arrives. */
  post(
    path: string,
    body: object,
    headers: OutgoingHttpHeaders = {},
    signal?: AbortSignal,
  ): Promise<Reply & { replayed: boolean }> {
    return new Promise((resolve, reject) => {
      if (!this.isUp) throw new Error('The app is down.');
      const sent = request({
        host: '127.0.0.1',
        port: this.port,
        agent: this.agent,
        method: 'POST',
        path,
        headers: { 'content-type': 'application/json', ...headers },
        timeout: REQUEST_LIMIT_MS,
        signal,
      });
      sent.on('response', (response) => {
        const { location, 'idempotent-replayed': replayed } = response.headers;
        const head = { status: response.statusCode!, location, replayed: replayed === 'true' };
        resolve(text(response).then((content) => ({ ...head, body: content })));
      });
      sent.on('timeout', () => sent.destroy()).on('error', reject);
      sent.end(JSON.stringify(body));
    });
  }
}
