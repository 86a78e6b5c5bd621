import { createReadStream, openSync, writeFileSync, writeSync } from 'node:fs';
import { APP_ROWS, readRows } from '../test/faults/app-rows.js';
import { openClient, type Store } from '../test/faults/stores.js';
import type { Effect } from './protocol.js';

/** Reads every effect so far. One call at a time. */
export type Ledger = () => Promise<readonly Effect[]>;

/** Each line is one `write` in append mode. The kernel has it before the handler goes on. */
export function openLedgerFile(path: string): (effect: Effect) => void {
  const file = openSync(path, 'a');
  return (effect) => writeSync(file, `${JSON.stringify(effect)}\n`);
}

/** Effects outside the backend, which nothing can roll back. */
export function createLedgerFile(path: string): Ledger {
  const effects: Effect[] = [];
  let parsed = 0;
  writeFileSync(path, '');
  return async () => {
    // Only what is new, and in pieces: the run's process also carries the apps' traffic.
    let unfinished = '';
    for await (const piece of createReadStream(path, { start: parsed, encoding: 'latin1' })) {
      const lines = (unfinished + (piece as string)).split('\n');
      unfinished = lines.pop()!;
      for (const line of lines) {
        effects.push(JSON.parse(line) as Effect);
        parsed += line.length + 1;
      }
    }
    return effects;
  };
}

/** Effects in the app's own table, beside the records. */
export async function createLedgerTable(store: Store): Promise<Ledger> {
  const withClient = async <T>(use: (client: unknown) => Promise<T>): Promise<T> => {
    const { client, close } = await openClient(store);
    return use(client).finally(close);
  };
  await withClient((client) => APP_ROWS[store.driver]!.create(client, store.space));
  return () => withClient((client) => readRows(store, client));
}
