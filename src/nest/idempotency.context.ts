import cluster from 'node:cluster';
import { Logger } from '@nestjs/common';
import { MemoryBackend } from '../backends/memory/memory-backend.js';
import type { Hides } from '../core/format/stored-form.js';
import { checkOptions } from '../core/option-checks.js';
import { DEFAULT_LIMITS, DEFAULT_POLICY, type Policy } from '../core/policy.js';
import { proveBackend } from '../core/proof.js';
import { Runtime } from '../core/runtime.js';
import { Recovery } from '../core/steps/recovery.js';
import { nestFramework } from './framework.js';
import { DEFAULT_SETTINGS, MODULE_CHECKS, override, type Configuration } from './options.js';

const IN_MEMORY = 'Keeping records in memory. Production needs a shared backend.';
const NO_BACKEND = `IdempotencyModule has no backend, and this counts as production: it is a cluster worker, or NODE_ENV is none of development, dev, test and local. In memory, a restart or a second replica would run the work twice. Add one of these options:
  backend: new RedisBackend({ client })      // from 'nestjs-idempotency-keys/redis'
  backend: new PostgresBackend({ pool })     // from 'nestjs-idempotency-keys/postgres'
  backend: new MysqlBackend({ pool })        // from 'nestjs-idempotency-keys/mysql'
  backend: new MongoBackend({ db })          // from 'nestjs-idempotency-keys/mongodb'
  backend: new SqliteBackend({ database })   // from 'nestjs-idempotency-keys/sqlite', for a single machine
  backend: new MemoryBackend()               // to accept that risk`;

function isProduction(): boolean {
  const name = process.env.NODE_ENV?.trim().toLowerCase() ?? '';
  return cluster.isWorker || !['', 'development', 'dev', 'test', 'local'].includes(name);
}

/** One module's options and runtime, tied to the app's start-up. */
export class IdempotencyContext {
  readonly runtime: Runtime;
  readonly recovery: Recovery;
  readonly policy: Policy;
  readonly routeSettings: typeof DEFAULT_SETTINGS;
  private readonly logger = new Logger('Idempotency');
  private readonly production = isProduction();

  constructor(given: Configuration, hides: Hides | undefined) {
    const options = typeof given === 'object' ? given : { ttlMs: given };
    checkOptions('IdempotencyModule', options, MODULE_CHECKS);
    this.policy = override(DEFAULT_POLICY, options);
    this.routeSettings = override(DEFAULT_SETTINGS, options);
    const limits = override(DEFAULT_LIMITS, options);
    if (!options.backend && this.production) throw new Error(NO_BACKEND);
    if (!options.backend) this.logger.log(IN_MEMORY);
    const { backend = new MemoryBackend() } = options;
    this.runtime = new Runtime(backend, limits, nestFramework(hides), this.logger);
    this.recovery = new Recovery(this.runtime, this.policy);
  }

  /** Throws if a route or a call asks for what cannot be. */
  checkPolicy(where: string, { transaction, steps }: Policy): void {
    if (transaction && steps) {
      throw new TypeError(
        `${where} has both steps and transaction. Give transaction: true to the steps that write to the database.`,
      );
    }
    if (transaction) this.runtime.checkTransactions(where, transaction);
  }

  async onModuleInit(): Promise<void> {
    const { backend, limits, events } = this.runtime;
    const { storeTimeoutMs } = limits;
    await backend.start?.({
      production: this.production,
      storeTimeoutMs,
      warn: events.warn,
      reportDataLoss: (reason) => this.runtime.reportDataLoss(reason),
    });
  }

  /** After every `onModuleInit`, in one of which the app may connect its client. */
  async onApplicationBootstrap(): Promise<void> {
    const { backend, limits } = this.runtime;
    if (!backend.inProcess) await proveBackend(backend, limits.storeTimeoutMs);
  }
}
