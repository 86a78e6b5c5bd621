import type { Stats } from '../../core/operator/stats.js';
import type { Command } from '../command.js';
import { warnOfMissingKey } from '../encryption-keys.js';
import { Table } from '../table.js';
import { print, printJson } from '../terminal.js';
import { age } from '../text.js';

function linesOf({ unknown, oldestUnknownMs, waitsFor, handlers }: Stats, place: string): string[] {
  const totals = new Table().format([
    ['Store', place],
    ['Unknown', String(unknown)],
    ['Oldest', unknown > 0 ? age(oldestUnknownMs) : '-'],
    ...Object.entries(waitsFor).map(([who, count]) => [`Wait for ${who}`, String(count)]),
  ]);
  if (handlers.length === 0) return totals;
  const rows = handlers.map((it) => [
    it.handler || '-',
    String(it.unknown),
    age(it.oldestUnknownMs),
  ]);
  return [...totals, '', ...new Table(['HANDLER', 'UNKNOWN', 'OLDEST']).format(rows)];
}

export const stats: Command = {
  usage: ['stats --url URL'],
  about: 'Counts the records that list gives, by who has to act and by handler.',
  options: [],
  examples: ['stats --url redis://localhost', 'stats --url "$DATABASE_URL" --json'],
  async run(args, session) {
    const operator = await session.open();
    const counts = await operator.stats();
    if (counts.unknown === 0) await session.checkEmptiness();
    await (args.has('json') ? printJson([counts]) : print(linesOf(counts, session.place)));
    if (counts.waitsFor.operator > 0) await warnOfMissingKey(operator);
  },
};
