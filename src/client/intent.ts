import { deliver } from './delivery.js';
import { IntentError } from './error.js';
import { currentUser, settingsOf, type IntentOptions, type SendOptions } from './options.js';
import { outcomeOf, type Outcome } from './outcome.js';
import { Progress } from './progress.js';
import { isSameRequest, newRecord, parseRecord, type IntentRecord } from './record.js';
import { openStorage, type Update } from './storage.js';

/**
 * One thing that a user means to do once, such as paying for a cart. Its key, its request and its
 * answer stay in storage under `name`, so that every tap, tab and reload is the same intent.
 */
export class Intent<Reply = unknown> {
  private readonly update: Update;
  private readonly progressByUser = new Map<string, Progress>();

  constructor(
    private readonly name: string,
    private readonly options: IntentOptions,
  ) {
    if (!name || typeof name !== 'string') {
      throw new TypeError("An intent needs a name, such as 'checkout'.");
    }
    this.update = openStorage(settingsOf(options).storage);
  }

  /**
   * Sends `body` as JSON, by POST unless `method` says otherwise, and retries under one key.
   * Only the first call starts the intent: later ones join it, or get its answer.
   */
  async send(
    url: string,
    body?: unknown,
    { method = 'POST', ...options }: SendOptions & { method?: string } = {},
  ): Promise<Outcome<Reply>> {
    const settings = settingsOf(this.options, options);
    // Stored now, it would be sent by a later resume(), though its caller had called it off.
    if (settings.signal?.aborted) throw settings.signal.reason ?? new Error('Aborted.');
    const wanted = newRecord(method, url, body);
    const progress = (await this.load(wanted))!;
    const { record } = progress;
    if (isSameRequest(record.request, wanted.request)) return deliver(progress, settings);
    if (!record.answer) return outcomeOf(record, { reason: 'other-request' });
    throw new IntentError(
      'ALREADY_DONE',
      `The intent '${this.name}' is done, with another request. Call clear() to start a new one.`,
    );
  }

  /** Goes on with the stored intent, as after a reload. Resolves to `undefined` if there is none. */
  async resume(options?: SendOptions): Promise<Outcome<Reply> | undefined> {
    const settings = settingsOf(this.options, options);
    const progress = await this.load();
    return progress && deliver(progress, settings);
  }

  /** How the stored intent stands. Sends nothing. */
  async peek(): Promise<Outcome<Reply> | undefined> {
    const progress = await this.load();
    return progress && outcomeOf(progress.record);
  }

  /**
   * Makes way for the next intent. A pending one stays, and the result is false, unless `force`
   * drops it: its request may then still take effect, beside the next one.
   */
  async clear({ force = false } = {}): Promise<boolean> {
    const user = await currentUser(this.options);
    let cleared = true;
    await this.update(this.idFor(user), (text) => {
      const record = force ? undefined : this.recordOf(user, text);
      cleared = !record || record.answer !== undefined;
      return cleared ? undefined : text;
    });
    if (cleared) {
      this.progressByUser.get(user)?.abandon();
      this.progressByUser.delete(user);
    }
    return cleared;
  }

  /** The current user's intent. `wanted` takes the place of none, or of one that was refused. */
  private async load(wanted?: IntentRecord): Promise<Progress | undefined> {
    const user = await currentUser(this.options);
    const id = this.idFor(user);
    let record: IntentRecord | undefined;
    await this.update(id, (text) => {
      record = this.recordOf(user, text);
      if (!wanted || (record && record.answer?.state !== 'refused')) return text;
      record = wanted;
      return JSON.stringify(wanted);
    });
    if (!record) return undefined;

    let progress = this.progressByUser.get(user);
    if (progress?.record.key !== record.key) {
      progress = new Progress(record, user, (change) => this.update(id, change));
      this.progressByUser.set(user, progress);
    }
    if (record.answer) progress.record = record;
    return progress;
  }

  private recordOf(user: string, text: string | undefined): IntentRecord | undefined {
    const stored = parseRecord(text);
    return this.progressByUser.get(user)?.correct(stored) ?? stored;
  }

  private idFor(user: string): string {
    return `idempotency:${encodeURIComponent(user)}:${encodeURIComponent(this.name)}`;
  }
}
