import { setTimeout as sleep } from 'node:timers/promises';
import { lockSqlite } from '../test/support/sqlite-file.js';
import type { TcpProxy } from '../test/support/tcp-proxy.js';
import type { AppProcess } from './app-process.js';
import type { Clients } from './clients.js';
import { stopAmidWork } from './deploy.js';
import { Dice } from './dice.js';
import { handOver } from './handover.js';
import type { Crashable, Replicated } from './servers.js';
import { cyclesOf, MODES, timesOf, type Fault, type Settings } from './settings.js';
import type { Stage } from './stage.js';
import { handOverSteps } from './step-handover.js';
import { Tally } from './tally.js';

const APP_FAULTS = ['kill', 'kill', 'kill', 'kill', 'pause'] as const;
const BACKEND_FAULTS = ['cut', 'hang', 'refusal', 'lost-answer', 'backend-crash'] as const;

interface Round {
  readonly ofApp?: Extract<Fault, 'kill' | 'pause' | 'deploy'> | undefined;
  readonly ofBackend?: Exclude<Fault, Round['ofApp'] | 'handover'> | undefined;
}

type Trio = [AppProcess, AppProcess, AppProcess];

/** Round trips over a slow link, in timeouts: one that the timeout allows, and one that it does not. */
const ROUND_TRIPS = [
  [0.2, 0.8],
  [1.2, 2],
] as const;
/** The two faults of a round start this far apart at most, in either order. */
const OFFSET_MS = 300;
/** Lets traffic come back, so that the next fault finds work under way. */
const CALM_MS = 300;
/** About as many keys as are under way at one time. */
const RECENT_KEYS = 100;
/** A fault that needs traffic is skipped after this long without any. */
const NO_TRAFFIC_MS = 30_000;

/**
 * Makes faults in cycles, spread evenly over the keys. A cycle is one handover, then rounds
 * that overlap a fault of an app with a fault of the backend.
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
    const { seed, faults } = this.settings;
    const cycles = cyclesOf(this.settings);
    const mortals = this.stage.apps.filter((app) => app !== this.stage.survivor);
    for (let cycle = 0; cycle < cycles; cycle++) {
      const dice = new Dice(seed, `cycle ${cycle}`);
      const apps = dice.shuffle(mortals) as Trio;
      if (faults.includes('handover')) await this.handOver(`handover-${cycle}`, apps);

      const rounds = this.planRounds(dice);
      for (const [at, round] of rounds.entries()) {
        const dueAt = (cycle + at / rounds.length) / cycles;
        do await this.wait(CALM_MS);
        while (this.clients.progress < dueAt);
        await this.playRound(round, `${cycle}-${at}`, dice.shuffle(apps) as Trio);
      }
      onCycle(cycle + 1, cycles);
    }
  }

  private planRounds(dice: Dice): Round[] {
    const appFaults = dice.shuffle(APP_FAULTS);
    const rounds: Round[] = [
      ...BACKEND_FAULTS.map((ofBackend, at) => ({ ofApp: appFaults[at], ofBackend })),
      // Not with an outage, which would give a stopping process good reason to take long.
      { ofApp: 'deploy', ofBackend: 'slow-link' },
      { ofBackend: 'failover' },
      { ofBackend: 'busy-file' },
    ];
    const ifAsked = <Name extends Fault>(fault: Name | undefined): Name | undefined =>
      fault && this.settings.faults.includes(fault) ? fault : undefined;
    return dice
      .shuffle(rounds)
      .map(({ ofApp, ofBackend }) => ({ ofApp: ifAsked(ofApp), ofBackend: ifAsked(ofBackend) }))
      .filter(({ ofApp, ofBackend }) => ofApp ?? ofBackend);
  }

  private async playRound({ ofApp, ofBackend }: Round, name: string, apps: Trio): Promise<void> {
    const { seed } = this.settings;
    const [first, ...others] = apps;
    await Promise.all([
      ofApp && this.hitApp(ofApp, first, name, new Dice(seed, `app ${name}`)),
      ofBackend && this.hitBackend(ofBackend, new Dice(seed, `backend ${name}`)),
    ]);
    // Only now, since an app does not start without its backend.
    await this.restartApps();
    if (ofApp !== 'deploy') return;
    for (const [at, app] of others.entries()) {
      await stopAmidWork(`deploy-${name}-${at + 1}`, app, this.clients);
      await this.restartApps();
    }
  }

  private async handOver(name: string, apps: Trio): Promise<void> {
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
    fault: NonNullable<Round['ofApp']>,
    app: AppProcess,
    roundName: string,
    dice: Dice,
  ): Promise<void> {
    await this.wait(dice.between(0, OFFSET_MS));
    if (fault === 'kill') await app.kill();
    else if (fault === 'deploy') await stopAmidWork(`deploy-${roundName}-0`, app, this.clients);
    else {
      app.pause();
      await this.letFaultLast(dice);
      app.wake();
    }
    this.made.add(fault);
  }

  private async hitBackend(fault: NonNullable<Round['ofBackend']>, dice: Dice): Promise<void> {
    const { apps, proxiesOf } = this.stage;
    const server = this.stage.server as Stage['server'] & Crashable & Replicated;
    const everyProxy = [...proxiesOf.values()].flat();
    const someApps = dice.shuffle(apps).slice(0, dice.between(1, apps.length));
    const proxies = someApps.flatMap((app) => proxiesOf.get(app)!);
    await this.wait(dice.between(0, OFFSET_MS));
    switch (fault) {
      case 'cut':
        for (const proxy of proxies) proxy.cut();
        break;
      case 'hang':
      case 'refusal':
        for (const proxy of proxies) proxy[fault === 'hang' ? 'hang' : 'refuse']();
        await this.letFaultLast(dice);
        for (const proxy of proxies) proxy.restore();
        break;
      case 'lost-answer':
        return this.loseAnswers(everyProxy);
      case 'slow-link':
        await this.slowDown(everyProxy, dice);
        break;
      case 'failover':
        await this.failOver(server, everyProxy, dice);
        break;
      case 'busy-file': {
        const unlock = lockSqlite(server.url);
        await this.letFaultLast(dice).finally(unlock);
        break;
      }
      case 'backend-crash':
        await server.kill();
        this.signal.throwIfAborted();
        await server.start();
    }
    this.made.add(fault);
  }

  private async slowDown(proxies: readonly TcpProxy[], dice: Dice): Promise<void> {
    const { leaseMs, storeTimeoutMs } = timesOf(this.settings);
    for (const [min, max] of dice.shuffle(ROUND_TRIPS)) {
      for (const proxy of proxies)
        proxy.delay(dice.between(min * storeTimeoutMs, max * storeTimeoutMs) / 2);
      await this.wait(1.5 * leaseMs);
    }
    for (const proxy of proxies) proxy.delay(0);
    // What is still on its way would hold up the start of an app.
    await this.wait(storeTimeoutMs);
  }

  private async failOver(server: Replicated, proxies: TcpProxy[], dice: Dice): Promise<void> {
    const { payments } = this.clients;
    await server.untilInSync();
    await this.untilKeysAreAnswered();
    const firstAtRisk = Math.max(0, payments.length - RECENT_KEYS);
    await server.holdReplication();
    await this.letFaultLast(dice);
    const atRisk = payments.slice(firstAtRisk);
    await server.failOver((port) => {
      for (const proxy of proxies) proxy.redirect(port);
    });
    await this.untilKeysAreAnswered();
    await this.clients.repeat(atRisk);
  }

  /** Waits until new keys get replies, which after an outage needs the drivers to reconnect. */
  private async untilKeysAreAnswered(): Promise<void> {
    const { payments } = this.clients;
    const firstNew = payments.length;
    const answered = (): number =>
      payments.slice(firstNew).filter(({ replies }) => replies.size > 0).length;
    while (answered() < RECENT_KEYS) await this.wait(CALM_MS / 10);
  }

  /** Counts each answer that was lost. The proxy of a dead app has none to lose. */
  private async loseAnswers(proxies: readonly TcpProxy[]): Promise<void> {
    const first = Promise.race(
      proxies.map((proxy) => proxy.dropAnswer().then(() => this.made.add('lost-answer'))),
    );
    await Promise.all([Promise.race([first, this.wait(NO_TRAFFIC_MS)]), this.wait(CALM_MS)]);
    for (const proxy of proxies) void proxy.dropAnswer(() => false);
  }

  /**
   * Some faults end before a timeout or a lease does, and most after. A pause must stay under two
   * leases, past which an owner can repeat the effect of a `lookup` step.
   */
  private letFaultLast(dice: Dice): Promise<void> {
    return this.wait(dice.between(200, 1.5 * timesOf(this.settings).leaseMs));
  }

  private wait(ms: number): Promise<void> {
    return sleep(ms, undefined, { signal: this.signal });
  }
}
