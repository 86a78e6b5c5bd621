import { createReadStream, openSync, writeFileSync, writeSync } from 'node:fs';
import type { ClientBase } from 'pg';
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

export function insertRow(tx: ClientBase, { key, id, declined, step }: Effect): Promise<unknown> {
  return tx.query('INSERT INTO effects VALUES ($1, $2, $3, $4)', [key, id, declined, step]);
}

/** The table has no unique constraint, so only the module keeps a second row out. */
export async function createLedgerTable(
  query: (sql: string) => Promise<Effect[]>,
): Promise<Ledger> {
  await query('CREATE TABLE effects (key text, id text, declined boolean, step text)');
  return () => query('SELECT key, id, declined, step FROM effects');
}
