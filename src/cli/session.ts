import { messageOf } from '../core/events.js';
import type { Operator } from '../core/operator/operator.js';
import { standaloneOperator } from '../core/operator/standalone.js';
import type { Arguments } from './arguments.js';
import { encryptionKeys } from './encryption-keys.js';
import { badUsage, Failure } from './failure.js';
import { LOCATION_OPTIONS, OPTIONS } from './options.js';
import { explainStoreError } from './stores/errors.js';
import type { Store, StoreKind } from './stores/store.js';
import { kindOf } from './stores/stores.js';
import { StoreUrl } from './stores/url.js';
import { tell, warn } from './terminal.js';

const DEFAULT_TIMEOUT_MS = 5000;

/** One run's connection to the store. */
export class Session {
  private url: StoreUrl | undefined;
  private store: Store | undefined;

  constructor(private readonly args: Arguments) {}

  /** Names the store for people, without a password. */
  get place(): string {
    return `${this.url!.shown} (${this.store!.location})`;
  }

  /** The backend that the URL names. */
  kind(): StoreKind {
    const { args } = this;
    const text = args.text('url');
    if (text === undefined) {
      badUsage(
        `Name the store with --url, as in --url "$REDIS_URL", or set ${OPTIONS.url.variable}.`,
      );
    }
    this.url = new StoreUrl(text);
    const kind = kindOf(this.url);
    const [foreign] = args.among(...LOCATION_OPTIONS).filter((it) => !kind.options.includes(it));
    if (foreign) {
      const own = kind.options.map((name) => `--${name}`).join(' and ');
      badUsage(`${kind.name} has no --${foreign}. It takes ${own}.`);
    }
    return kind;
  }

  async connect(): Promise<Store> {
    const kind = this.kind();
    return (this.store = await kind.connect(this.url!, this.args, this.timeoutMs));
  }

  /** Never starts the backend, which would migrate the store and sweep it. */
  async open(): Promise<Operator> {
    const limits = { encryptionKeys: encryptionKeys(), storeTimeoutMs: this.timeoutMs };
    const store = await this.connect();
    await store.check?.();
    const log = (message: string): void => void tell(this.url!.hidePassword(message));
    return standaloneOperator(store.backend, { warn: log, error: log }, limits);
  }

  /** Called when nothing was found: in the wrong store, an empty result would look like good news. */
  async checkEmptiness(): Promise<void> {
    const doubt = await this.store!.checkEmptiness?.();
    if (doubt) await warn(doubt);
  }

  explain(error: unknown): Failure {
    if (error instanceof Failure) return error;
    return new Failure('failed', this.url ? explainStoreError(this.url, error) : messageOf(error));
  }

  close(): void {
    this.store?.close();
  }

  private get timeoutMs(): number {
    return this.args.durationMs('timeout', 1, 1) ?? DEFAULT_TIMEOUT_MS;
  }
}
