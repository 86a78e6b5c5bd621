import { Logger } from '@nestjs/common';
import { MemoryBackend } from '../backends/memory/memory-backend.js';
import { messageOf } from '../core/events.js';
import type { Hides } from '../core/format/stored-form.js';
import { checkOptions } from '../core/option-checks.js';
import { DEFAULT_LIMITS, DEFAULT_POLICY, type Policy } from '../core/policy.js';
import { Runtime } from '../core/runtime.js';
import { DEFAULT_SETTINGS, MODULE_CHECKS, override, type Configuration } from './options.js';

const IN_MEMORY = 'Keeping records in memory. Production needs a shared backend.';
const NO_BACKEND = `IdempotencyModule has no backend, and NODE_ENV is production. In memory, a restart or a second replica would run the work twice. Add one of these options:
  backend: new RedisBackend({ client })    // from 'nestjs-idempotency-keys/redis'
  backend: new PostgresBackend({ pool })   // from 'nestjs-idempotency-keys/postgres'
  backend: new MemoryBackend()             // to accept that risk`;

/** One module's options and runtime, tied to the app's start-up and shutdown. */
export class IdempotencyContext {
  readonly runtime: Runtime;
  readonly policy: Policy;
  readonly routeSettings: typeof DEFAULT_SETTINGS;
  private readonly logger = new Logger('Idempotency');
  private readonly production = process.env.NODE_ENV?.trim().toLowerCase() === 'production';

  constructor(
    given: Configuration,
    /** Tells which fields of a class must reach no client. */
    readonly hides: Hides | undefined,
  ) {
    const options = typeof given === 'object' ? given : { ttlMs: given };
    checkOptions('IdempotencyModule', options, MODULE_CHECKS);
    this.policy = override(DEFAULT_POLICY, options);
    this.routeSettings = override(DEFAULT_SETTINGS, options);
    const limits = override(DEFAULT_LIMITS, options);
    if (!options.backend && this.production) throw new Error(NO_BACKEND);
    if (!options.backend) this.logger.log(IN_MEMORY);
    const { backend = new MemoryBackend() } = options;
    this.runtime = new Runtime(backend, limits, (line) => this.logger.warn(line));
  }

  checkTransactions(where: string): void {
    const { transactions } = this.runtime.backend;
    try {
      if (!transactions) throw new Error('The backend has none. Use PostgresBackend.');
      transactions.check();
    } catch (cause) {
      throw new Error(`${where} asks for a transaction. ${messageOf(cause)}`, { cause });
    }
  }

  async onModuleInit(): Promise<void> {
    const { backend, limits, events } = this.runtime;
    const { storeTimeoutMs } = limits;
    await backend.start?.({ production: this.production, storeTimeoutMs, warn: events.warn });
  }

  beforeApplicationShutdown(): Promise<void> {
    return this.runtime.drain();
  }

  onApplicationShutdown(): Promise<void> {
    return this.runtime.stop();
  }
}
