import { plainReport } from '../../core/operator/plain-report.js';
import type { RecordReport } from '../../core/operator/report.js';
import type { Command } from '../command.js';
import { KEY_REMEDY, lacksKey, warnOfMissingKey } from '../encryption-keys.js';
import { inBatches } from '../in-batches.js';
import { HEADING, rowOf } from '../record-view.js';
import { explainNoMatch, FILTERS, filterFrom } from '../selection.js';
import { Table } from '../table.js';
import { hasReader, print, printJson, tell, warn } from '../terminal.js';
import { records } from '../text.js';

/** Rows that are aligned and written together. */
const BATCH_SIZE = 500;

async function* narrowed(
  reports: AsyncIterable<RecordReport>,
  scope: string | undefined,
  limit: number,
): AsyncGenerator<RecordReport, void> {
  let count = 0;
  for await (const report of reports) {
    if (scope !== undefined && report.scope !== scope) continue;
    yield report;
    if (++count === limit) return;
  }
}

export const list: Command = {
  usage: ['list --url URL [FILTERS]'],
  about: `Lists the records whose outcome is unknown, and transactions that rolled back,
in no fixed order. The table shortens long text; show and --json do not.`,
  options: [...FILTERS, 'key', 'scope', 'limit', 'derive'],
  examples: [
    "list --url redis://localhost --handler 'POST /checkout'",
    'list --url "$DATABASE_URL" --waits-for operator --older-than 1h --json',
  ],
  async run(args, session) {
    const filter = { ...filterFrom(args), key: args.text('key') };
    const limit = args.wholeNumber('limit', 1, 10 ** 9) ?? Infinity;
    const operator = await session.open();
    const reports = narrowed(operator.walk(filter), args.text('scope'), limit);
    const table = new Table(HEADING);
    let [count, sealed] = [0, 0];
    for await (const batch of inBatches(reports, BATCH_SIZE)) {
      await (args.has('json')
        ? printJson(batch.map((report) => plainReport(report, args.texts('derive'))))
        : print(table.format(batch.map(rowOf))));
      if (!hasReader()) return;
      count += batch.length;
      sealed += batch.filter(lacksKey).length;
    }
    if (count === 0) await tell(await explainNoMatch(operator, session));
    else if (!args.has('json'))
      await tell(`${records(count)}${count === limit ? ', the limit' : ''}.`);
    if (sealed > 0) await warn(`${records(sealed)} did not open, for want of a key. ${KEY_REMEDY}`);
    else if (filter.waitsFor) await warnOfMissingKey(operator);
  },
};
