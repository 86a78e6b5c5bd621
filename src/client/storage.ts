import { IntentError } from './error.js';
import { hasIndexedDb, updateIndexedDb } from './indexed-db.js';

type Text = string | null | undefined;

/** Such as React Native's AsyncStorage. Each method may be async. One program uses it at a time. */
export interface IntentStorage {
  getItem(id: string): Text | Promise<Text>;
  setItem(id: string, text: string): unknown;
  removeItem(id: string): unknown;
}

export type Change = (text: string | undefined) => string | undefined;

/** Reads an entry and writes what `change` makes of it, with no other write in between. */
export type Update = (id: string, change: Change) => Promise<void>;

/** For tests and scripts. A restart forgets every key. */
export function memoryStorage(): IntentStorage {
  const entries = new Map<string, string>();
  return {
    getItem: (id) => entries.get(id),
    setItem: (id, text) => entries.set(id, text),
    removeItem: (id) => entries.delete(id),
  };
}

/** The last update of each entry. Shared by all storages, since two objects may wrap the same one. */
const queues = new Map<string, Promise<unknown>>();

function updateInTurn(storage: IntentStorage): Update {
  return (id, change) => {
    const update = async (): Promise<void> => {
      const stored = (await storage.getItem(id)) ?? undefined;
      const text = change(stored);
      if (text === stored) return;
      await (text === undefined ? storage.removeItem(id) : storage.setItem(id, text));
    };
    const turn = (queues.get(id) ?? Promise.resolve()).then(update, update);
    queues.set(id, turn);
    return turn.finally(() => queues.get(id) === turn && queues.delete(id));
  };
}

export function openStorage(storage: IntentStorage | undefined): Update {
  if (hasIndexedDb() && Object.prototype.toString.call(storage) === '[object Storage]') {
    throw new TypeError(
      'Leave storage out in a browser: with localStorage or sessionStorage, two tabs can make two keys.',
    );
  }
  const update = storage ? updateInTurn(storage) : updateIndexedDb;
  return (id, change) =>
    update(id, change).catch((cause: unknown) => {
      if (cause instanceof IntentError) throw cause;
      throw new IntentError('STORAGE_FAILED', `The intent's storage failed. ${String(cause)}`, {
        cause,
      });
    });
}
