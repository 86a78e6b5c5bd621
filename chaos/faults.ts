import { setTimeout as sleep } from 'node:timers/promises';
import type { TcpProxy } from '../test/support/tcp-proxy.js';
import type { AppProcess } from './app-process.js';
import type { Clients } from './clients.js';
import { Dice } from './dice.js';
import { handOver } from './handover.js';
import { LEASE_MS } from './protocol.js';
import { MODES, type Settings } from './settings.js';
import type { Stage } from './stage.js';
import { handOverSteps } from './step-handover.js';
import { Tally } from './tally.js';

const APP_FAULTS = ['kill -9', 'kill -9', 'kill -9', 'kill -9', 'pause'] as const;
const BACKEND_FAULTS = ['cut', 'hang', 'refusal', 'lost answer', 'backend crash'] as const;

/**
 * Some faults end before a timeout or a lease does, and most after. A pause must stay under two
 * leases, past which an owner can repeat the effect of a `lookup` step.
 */
const FAULT_MS = [200, 1.5 * LEASE_MS] as const;
/** The two faults of a round start this far apart at most, in either order. */
const OFFSET_MS = 300;
/** Lets traffic come back, so that the next fault finds work under way. */
const CALM_MS = 300;
/** A fault that needs traffic is skipped after this long without any. */
const NO_TRAFFIC_MS = 30_000;

/**
 * Makes faults in cycles, spread evenly over the keys. A cycle is one handover, then five rounds
 * that each pair a fault of an app with a fault of the backend.
 */
export class Faults {
  readonly made = new Tally();

  constructor(
    private readonly stage: Stage,
    private readonly clients: Clients,
    private readonly settings: Settings,
    private readonly signal: AbortSignal,
  ) {}

  async run(onCycle: (done: number, total: number) => void): Promise<void> {
    const { mode, keys, seed } = this.settings;
    const cycles = Math.ceil(keys / MODES[mode].keysPerCycle);
    for (let cycle = 0; cycle < cycles; cycle++) {
      const dice = new Dice(seed, `cycle ${cycle}`);
      const apps = dice.shuffle(this.stage.apps) as [AppProcess, AppProcess, AppProcess];
      await this.handOver(`handover-${cycle}`, apps);

      const appFaults = dice.shuffle(APP_FAULTS);
      for (const [round, backendFault] of dice.shuffle(BACKEND_FAULTS).entries()) {
        const dueAt = (cycle + round / BACKEND_FAULTS.length) / cycles;
        do await this.wait(CALM_MS);
        while (this.clients.progress < dueAt);

        const app = apps[dice.between(0, 2)]!;
        await Promise.all([
          this.hitApp(appFaults[round]!, app, new Dice(seed, `app ${cycle} ${round}`)),
          this.hitBackend(backendFault, new Dice(seed, `backend ${cycle} ${round}`)),
        ]);
        await this.restartApps();
      }
      onCycle(cycle + 1, cycles);
    }
  }

  private async handOver(name: string, apps: [AppProcess, AppProcess, AppProcess]): Promise<void> {
    const { work } = MODES[this.settings.mode];
    if (work === 'steps') await handOverSteps(name, apps[0], this.stage, this.clients);
    else await handOver(name, apps, this.clients, work === 'transaction');
    this.made.add('handover');
    await this.restartApps();
  }

  private async restartApps(): Promise<void> {
    this.signal.throwIfAborted();
    await Promise.all(this.stage.apps.filter((app) => !app.isUp).map((app) => app.start()));
  }

  private async hitApp(
    fault: (typeof APP_FAULTS)[number],
    app: AppProcess,
    dice: Dice,
  ): Promise<void> {
    await this.wait(dice.between(0, OFFSET_MS));
    if (fault === 'kill -9') await app.kill();
    else {
      app.pause();
      await this.wait(dice.between(...FAULT_MS));
      app.wake();
    }
    this.made.add(fault);
  }

  private async hitBackend(fault: (typeof BACKEND_FAULTS)[number], dice: Dice): Promise<void> {
    const { server } = this.stage;
    const proxies = dice.shuffle(this.stage.proxies).slice(0, dice.between(1, 3));
    await this.wait(dice.between(0, OFFSET_MS));
    switch (fault) {
      case 'cut':
        for (const proxy of proxies) proxy.cut();
        break;
      case 'hang':
      case 'refusal':
        for (const proxy of proxies) proxy[fault === 'hang' ? 'hang' : 'refuse']();
        await this.wait(dice.between(...FAULT_MS));
        for (const proxy of proxies) proxy.restore();
        break;
      case 'lost answer':
        return this.loseAnswers(this.stage.proxies);
      case 'backend crash':
        await server.kill();
        this.signal.throwIfAborted();
        await server.start();
    }
    this.made.add(fault);
  }

  /** Counts each answer that was lost. The proxy of a dead app has none to lose. */
  private async loseAnswers(proxies: readonly TcpProxy[]): Promise<void> {
    const first = Promise.race(
      proxies.map((proxy) => proxy.dropAnswer().then(() => this.made.add('lost answer'))),
    );
    await Promise.all([Promise.race([first, this.wait(NO_TRAFFIC_MS)]), this.wait(CALM_MS)]);
    for (const proxy of proxies) void proxy.dropAnswer(() => false);
  }

  private wait(ms: number): Promise<void> {
    return sleep(ms, undefined, { signal: this.signal });
  }
}
