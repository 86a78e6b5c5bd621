import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { pauseProcess } from '../test/faults/stores.js';
import type { Life } from './audit-processes.js';
import { HttpClient, UnreadableReply, type HttpReply, type HttpRequest } from './http-client.js';
import type { AppMessage, AppSetup, RunMessage } from './protocol.js';
import type { Providers } from './providers.js';

const START_LIMIT_MS = 120_000;
/** Of `shutdownTimeoutMs`. A process that waits all of that out has something that never settles. */
const EXIT_LIMIT_SHARE = 0.9;

/** One of the app's replicas, through all its lives. */
export class AppProcess {
  /** The keys whose handlers wait for `letGo`. */
  readonly holding = new Set<string>();
  readonly lives: Life[] = [];
  private child: ChildProcess | undefined;
  /** Unset while the process is down, since its port may go to somebody else. */
  private http: HttpClient | undefined;
  private terminating = false;

  /**
   * `setup` is that of the first life. Each deploy turns shutdown hooks on or off. `onCrash` hears of
   * an end that the run did not ask for.
   */
  constructor(
    private readonly name: string,
    private readonly bundle: string,
    private setup: AppSetup,
    private readonly providers: Providers,
    private readonly onCrash: (error: Error) => void,
  ) {}

  /** Tries again as an orchestrator does, since an app does not start while its backend is slow. */
  async start(): Promise<void> {
    const { hasShutdownHooks } = this.setup;
    const life: Life = { app: this.name, hasShutdownHooks, answered: 0, heap: [] };
    this.lives.push(life);
    const giveUpAt = performance.now() + START_LIMIT_MS;
    while (!(await this.launch(life))) {
      if (performance.now() > giveUpAt) throw new Error(`The app on ${this.name} does not start.`);
    }
  }

  async kill(): Promise<void> {
    const { child } = this;
    this.child = this.http = undefined;
    if (child?.kill('SIGKILL')) await once(child, 'exit');
  }

  /** As an orchestrator does: SIGTERM, and SIGKILL if that does not end the process in time. */
  async terminate(): Promise<void> {
    const child = this.child!;
    const sentAt = performance.now();
    this.terminating = true;
    child.kill('SIGTERM');
    const limitMs = EXIT_LIMIT_SHARE * this.setup.times.shutdownTimeoutMs;
    const timer = setTimeout(() => child.kill('SIGKILL'), limitMs);
    await once(child, 'exit');
    clearTimeout(timer);
    this.child = this.http = undefined;
    const afterMs = Math.round(performance.now() - sentAt);
    this.lives.at(-1)!.exit = { afterMs, by: child.signalCode ?? child.exitCode! };
    this.setup = { ...this.setup, hasShutdownHooks: !this.setup.hasShutdownHooks };
  }

  pause(): void {
    if (this.child) pauseProcess(this.child, this.setup.store);
  }

  wake(): void {
    this.child?.kill('SIGCONT');
  }

  /** Makes the app's calls of its backend hang, or lets them go on. */
  cutOff(isCutOff: boolean): void {
    tell(this.child, { isCutOff });
  }

  letGo(key: string): void {
    if (this.holding.delete(key)) tell(this.child, { letGo: key });
  }

  /** The sample goes into the current life when the process has taken it. */
  measureHeap(): void {
    if (this.isUp) tell(this.child, { measureHeap: true });
  }

  get isUp(): boolean {
    return this.http !== undefined;
  }

  /** Rejects unless a whole reply arrives. `whileStopping` says that SIGTERM came before it. */
  async post(request: HttpRequest): Promise<{ reply: HttpReply; whileStopping: boolean }> {
    if (!this.http) throw new Error('The app is down.');
    const life = this.lives.at(-1)!;
    try {
      const reply = await this.http.post(request);
      life.answered++;
      return { reply, whileStopping: this.terminating };
    } catch (error) {
      if (error instanceof UnreadableReply) this.onCrash(error);
      throw error;
    }
  }

  /** Resolves to whether the process got as far as listening. */
  private launch(life: Life): Promise<boolean> {
    const child = fork(this.bundle, [JSON.stringify(this.setup)], { execArgv: ['--expose-gc'] });
    this.child = child;
    this.terminating = false;
    return new Promise((resolve) => {
      child.on('error', this.onCrash).on('exit', (code, signal) => {
        if (this.child !== child || this.terminating) return;
        if (!this.isUp) return resolve(false);
        this.onCrash(new Error(`The app on ${this.name} ended by itself: ${code ?? signal}.`));
      });
      child.on('message', (message: AppMessage) => {
        if ('call' in message) {
          const { call, callNumber } = message;
          return this.providers.serve(call, this, (effect) => tell(child, { callNumber, effect }));
        }
        if ('holding' in message) return void this.holding.add(message.holding);
        if ('heapBytes' in message) return void life.heap.push(message.heapBytes);
        this.http = new HttpClient(Number(new URL(message.listening).port));
        resolve(true);
      });
    });
  }
}

function tell(child: ChildProcess | undefined, message: RunMessage): void {
  // The callback takes the error of a message to a process that has ended meanwhile.
  child?.send(message, () => undefined);
}
