import { MemoryBackend } from 'nestjs-idempotency-keys';
import { eventually } from './eventually.js';

/** Passes for a shared store. Its claims and reads fail while it `isAway`. */
export class FlakyStore extends MemoryBackend {
  isAway = false;
  failures = 0;

  constructor() {
    super();
    Object.assign(this, { inProcess: false });
  }

  override claim(...args: Parameters<MemoryBackend['claim']>) {
    return this.isAway ? this.fail() : super.claim(...args);
  }

  override read(id: string) {
    return this.isAway ? this.fail() : super.read(id);
  }

  /** Comes back once a call has tried again. */
  async returnAfterRetries() {
    await eventually(() => {
      if (this.failures < 3) throw new Error('No call has tried again.');
    });
    this.isAway = false;
  }

  private fail() {
    this.failures++;
    return Promise.reject(new Error('The store is away.'));
  }
}
