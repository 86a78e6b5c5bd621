const DELETE_BATCH = 256;

/**
 * A Map for keys that come and go. V8 leaves a deleted entry in its hash chain until the table is
 * rebuilt, so in a large Map each round of adding and deleting one key is slower than the last.
 * Here a deleted key keeps its empty entry for a while, and takes it again if it returns.
 */
export class RecordMap<Value extends object> {
  private readonly entries = new Map<string, Value | undefined>();
  private readonly vacant = new Set<string>();

  get size(): number {
    return this.entries.size - this.vacant.size;
  }

  get(key: string): Value | undefined {
    return this.entries.get(key);
  }

  set(key: string, value: Value): void {
    this.vacant.delete(key);
    this.entries.set(key, value);
  }

  delete(key: string): void {
    this.entries.set(key, undefined);
    if (this.vacant.add(key).size < DELETE_BATCH) return;
    for (const vacant of this.vacant) this.entries.delete(vacant);
    this.vacant.clear();
  }
}
