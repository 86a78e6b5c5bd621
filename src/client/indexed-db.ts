import type { Update } from './storage.js';

// The package compiles without the DOM's types, so here is the little that it uses.
interface DbRequest<Result> {
  result: Result;
  error: unknown;
  onsuccess(): void;
  onerror(): void;
  onupgradeneeded(): void;
}
interface Table {
  get(id: string): DbRequest<string | undefined>;
  put(text: string, id: string): void;
  delete(id: string): void;
}
interface Database {
  createObjectStore(name: string): void;
  transaction(
    name: string,
    mode: 'readwrite',
    options: { durability: 'strict' },
  ): { objectStore(name: string): Table; error: unknown; oncomplete(): void; onabort(): void };
  close(): void;
}
declare const indexedDB: { open(name: string): DbRequest<Database> } | undefined;

const TABLE = 'intents';

export function hasIndexedDb(): boolean {
  return typeof indexedDB !== 'undefined';
}

function openDatabase(): Promise<Database> {
  return new Promise((resolve, reject) => {
    if (!hasIndexedDb()) throw new Error('There is no IndexedDB here. Give the storage option.');
    const opening = indexedDB!.open('nestjs-idempotency-keys');
    opening.onupgradeneeded = () => opening.result.createObjectStore(TABLE);
    opening.onsuccess = () => resolve(opening.result);
    opening.onerror = () => reject(opening.error);
  });
}

/** A transaction shuts out all other tabs, also where `navigator.locks` does not exist. */
export const updateIndexedDb: Update = async (id, change) => {
  const database = await openDatabase();
  await new Promise<void>((resolve, reject) => {
    // Strict, so that the key is on disk before its request leaves.
    const transaction = database.transaction(TABLE, 'readwrite', { durability: 'strict' });
    transaction.oncomplete = () => resolve();
    transaction.onabort = () => reject(transaction.error);
    const table = transaction.objectStore(TABLE);
    const reading = table.get(id);
    reading.onsuccess = () => {
      try {
        const text = change(reading.result);
        if (text === reading.result) return;
        if (text === undefined) table.delete(id);
        else table.put(text, id);
      } catch (error) {
        reject(error);
      }
    };
  }).finally(() => database.close());
};
