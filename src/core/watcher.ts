import type { StoredRecord } from './backend.js';
import { sleep } from './clock.js';
import type { Runtime } from './runtime.js';

/** Soon enough that a person does not notice, and 40 reads a second for each contested key. */
const POLL_MS = 25;

/** Rereads records that duplicates wait for. All who wait for one key share each read. */
export class Watcher {
  private readonly reads = new Map<string, Promise<StoredRecord | undefined>>();

  constructor(private readonly runtime: Runtime) {}

  next(id: string): Promise<StoredRecord | undefined> {
    let read = this.reads.get(id);
    if (!read) this.reads.set(id, (read = this.readSoon(id)));
    return read;
  }

  private async readSoon(id: string): Promise<StoredRecord | undefined> {
    try {
      await sleep(POLL_MS);
      return await this.runtime.read(id);
    } finally {
      this.reads.delete(id);
    }
  }
}
