import { NothingWritten } from '../core/backend.js';
import { isRecordId } from '../core/format/identity.js';
import type { RecordFilter } from '../core/operator/listing.js';
import type { Operator, Resolution } from '../core/operator/operator.js';
import { bareKey, type IdRef, type RecordRef } from '../core/operator/record-ref.js';
import type { Arguments } from './arguments.js';
import { badUsage, Failure, quote } from './failure.js';
import { inBatches } from './in-batches.js';
import { Plan, type Refusal } from './plan.js';
import { previewOf } from './preview.js';
import { BY_KEY, explainNoMatch, FILTERS, filterFrom, refFrom } from './selection.js';
import type { Session } from './session.js';
import { confirm, print, printJson, progress, tell } from './terminal.js';
import { records } from './text.js';

export const CHANGE_OPTIONS = [
  ...BY_KEY,
  ...FILTERS,
  'all',
  'revision',
  'replace',
  'unreadable',
  'yes',
] as const;

type Selection = { refs: (IdRef | RecordRef)[] } | { filter: RecordFilter };

/** Records that are read or changed side by side. */
const BATCH_SIZE = 100;

function idFrom(typed: string): string {
  const id = bareKey(typed);
  if (isRecordId(id)) return id;
  return badUsage(
    `${quote(typed)} is not a record's id, which has 43 characters. For a key, give --key and --scope, or find its id with show.`,
  );
}

function selectionFrom(args: Arguments): Selection {
  const ids = new Set(args.positionals.map(idFrom));
  const [isByKey, isByFilter] = [args.among(...BY_KEY), args.among(...FILTERS, 'all')].map(
    (given) => given.length > 0,
  );
  if ([ids.size > 0, isByKey, isByFilter].filter(Boolean).length !== 1) {
    badUsage(
      'Name the records in one way: by id, by --key and --scope, or by a filter such as --handler.',
    );
  }
  if (args.has('revision') && (isByFilter || ids.size > 1))
    badUsage('--revision is for one record.');
  if (isByFilter) return { filter: filterFrom(args) };
  if (!isByKey) return { refs: Array.from(ids, (id) => ({ id })) };
  const key = args.text('key');
  const ref = key !== undefined && refFrom(args, key);
  if (ref) return { refs: [ref] };
  return badUsage(
    'A change needs both --key and --scope, since two users may send one key. show KEY gives the scope and the id.',
  );
}

/** One run of `resolve` or `free`: plan, preview, ask, and change what was previewed. */
class Change {
  private readonly plan: Plan;
  private changed = 0;
  private refused = 0;

  constructor(
    private readonly args: Arguments,
    private readonly session: Session,
    private readonly operator: Operator,
    resolution: Resolution,
  ) {
    this.plan = new Plan(operator, resolution, args);
  }

  async run(selection: Selection): Promise<void> {
    const { args, plan, session } = this;
    await ('filter' in selection
      ? this.planFiltered(selection.filter)
      : this.planNamed(selection.refs));
    const { targets, refusals } = plan;
    const total = targets.length + refusals.length;
    if (total === 0) throw new Failure('notFound', await explainNoMatch(this.operator, session));
    if (targets.length > 0) {
      await tell(...previewOf(plan, session.place));
      await confirm(args, `Change ${records(targets.length)}?`);
    }
    for await (const batch of inBatches(refusals, BATCH_SIZE)) await this.reportRefusals(batch);
    await this.apply();
    if (!args.has('json') && this.changed > 0) await print([`Changed ${records(this.changed)}.`]);
    if (this.refused === 0) return;
    const summary =
      total === 1
        ? 'Nothing was changed.'
        : `${this.refused} of ${total} records were not changed.`;
    throw new Failure('refused', summary);
  }

  private async planFiltered(filter: RecordFilter): Promise<void> {
    const { plan } = this;
    const report = progress();
    for await (const batch of inBatches(this.operator.walk(filter), BATCH_SIZE)) {
      await plan.add(batch);
      report(`Looked at ${records(plan.targets.length + plan.refusals.length)}`);
    }
  }

  private async planNamed(refs: (IdRef | RecordRef)[]): Promise<void> {
    for await (const batch of inBatches(refs, BATCH_SIZE)) {
      const found = await Promise.all(batch.map((ref) => this.operator.inspect(ref)));
      const missing = batch[found.indexOf(undefined)];
      if (missing) {
        await this.session.checkEmptiness();
        const name = 'id' in missing ? `the id ${missing.id}` : 'that key and scope';
        throw new Failure(
          'notFound',
          `No record has ${name} in ${this.session.place}. It may have expired or been freed. Nothing was changed.`,
        );
      }
      await this.plan.add(found.filter((report) => report !== undefined));
    }
  }

  /** Each write names the revision of the preview, so a record that has moved on is left alone. */
  private async apply(): Promise<void> {
    const { targets, resolution } = this.plan;
    const report = progress();
    for await (const batch of inBatches(targets, BATCH_SIZE)) {
      const outcomes = await Promise.allSettled(
        batch.map((target) => this.operator.resolve(target, resolution)),
      );
      const changed: object[] = [];
      const refusals: Refusal[] = [];
      for (const [at, outcome] of outcomes.entries()) {
        const { id } = batch[at]!;
        if (outcome.status === 'rejected') continue;
        if (outcome.value === undefined) changed.push({ id, changed: true });
        else refusals.push({ id, reason: outcome.value });
      }
      this.changed += changed.length;
      if (this.args.has('json')) await printJson(changed);
      await this.reportRefusals(refusals);
      const errors = outcomes.flatMap((it) => (it.status === 'rejected' ? [it.reason] : []));
      if (errors.length > 0) return this.giveUp(errors);
      if (targets.length > 1) report(`Changed ${this.changed} of ${targets.length}`);
    }
  }

  private async giveUp(errors: unknown[]): Promise<never> {
    await tell(`Changed ${this.changed} of ${records(this.plan.targets.length)}.`);
    const unsure = errors.filter((error) => !(error instanceof NothingWritten)).length;
    if (unsure > 0) {
      await tell(`${records(unsure)} may have changed too. Look before you try again.`);
    }
    throw errors[0];
  }

  private async reportRefusals(refusals: Refusal[]): Promise<void> {
    this.refused += refusals.length;
    if (refusals.length === 0) return;
    if (this.args.has('json')) {
      await printJson(refusals.map(({ id, reason }) => ({ id, changed: false, reason })));
    } else await tell(...refusals.map(({ id, reason }) => `${id || '(no id)'}: ${reason}`));
  }
}

export async function change(
  args: Arguments,
  session: Session,
  resolution: Resolution,
): Promise<void> {
  const selection = selectionFrom(args);
  await new Change(args, session, await session.open(), resolution).run(selection);
}
