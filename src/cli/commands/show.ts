import { isRecordId } from '../../core/format/identity.js';
import type { Operator } from '../../core/operator/operator.js';
import { plainReport } from '../../core/operator/plain-report.js';
import { bareKey, type RecordRef } from '../../core/operator/record-ref.js';
import type { RecordReport } from '../../core/operator/report.js';
import type { Command } from '../command.js';
import { badUsage, Failure, quote } from '../failure.js';
import { detailsOf, whyUnreadable } from '../record-view.js';
import { BY_KEY, refFrom } from '../selection.js';
import { print, printJson, tell } from '../terminal.js';

async function find(operator: Operator, text: string, ref?: RecordRef): Promise<RecordReport[]> {
  const id = bareKey(text);
  const byId = isRecordId(id) ? await operator.inspect({ id }) : undefined;
  if (byId) return [byId];
  if (!ref) return operator.search(text);
  const byKey = await operator.inspect(ref);
  return byKey ? [byKey] : [];
}

export const show: Command = {
  usage: ['show ID --url URL', 'show KEY --url URL [--scope SCOPE]'],
  about: `Shows a record with its steps, error, note, derived keys and saved result.
A key alone finds the unknown records of every user. For a record that is
running or has finished, add --scope.`,
  options: [...BY_KEY, 'derive'],
  takesRecords: true,
  examples: [
    'show ID --url redis://localhost',
    'show pay-1 --url redis://localhost --derive charge',
    'show refund-1 --scope ada --url "$DATABASE_URL" --json',
  ],
  async run(args, session) {
    const [text, ...others] = [...args.positionals, ...args.texts('key')];
    if (!text?.trim() || others.length > 0)
      badUsage('Give one id or key. Quote a key with spaces.');
    const ref = refFrom(args, text);
    const operator = await session.open();
    const reports = (await find(operator, text, ref)).map((report) =>
      plainReport(report, args.texts('derive')),
    );
    if (reports.length === 0) {
      await session.checkEmptiness();
      const advice = ref
        ? "The scope is the user's id, or tenantId/id, or what the route's scope function gives."
        : "If that is a key whose record is running or has finished, add --scope with the user's id.";
      throw new Failure(
        'notFound',
        `Found nothing for ${quote(text)} in ${session.place}. ${advice}`,
      );
    }
    if (args.has('json')) await printJson(reports);
    else {
      await print(reports.flatMap((report) => ['', ...detailsOf(report)]).slice(1));
      const isBare = reports.some((it) => it.waitsFor && Object.keys(it.derivedKeys).length === 0);
      if (isBare) await tell('', 'For the key of attempt.deriveKey(LABEL), add --derive LABEL.');
    }
    const damage = reports.map(whyUnreadable).find(Boolean);
    if (damage) throw new Failure('unreadable', damage);
  },
};
