import { expect, test } from '@jest/globals';
import { HttpException } from '@nestjs/common';
import fc from 'fast-check';
import { Resumable, type Attempt } from 'nestjs-idempotency-keys';
import { crashEverywhere } from 'nestjs-idempotency-keys/testing';

type Kind = 'plain' | 'rerun' | 'lookup' | 'skip' | 'transaction';
/** What befalls a step's first call. Later calls work, unless the provider declines. */
type Mishap = 'none' | 'refused' | 'lost-request' | 'lost-answer' | 'declined';
type Step = { name: string; kind: Kind; mishap: Mishap };
/** The steps of one stage run side by side. */
type Program = { stages: Step[][]; resumable: boolean };

const program: fc.Arbitrary<Program> = fc.record({
  resumable: fc.boolean(),
  stages: fc
    .array(
      fc.array(
        fc.record({
          kind: fc.constantFrom<Kind>('plain', 'rerun', 'lookup', 'skip', 'transaction'),
          mishap: fc.oneof(
            { weight: 2, arbitrary: fc.constant<Mishap>('none') },
            fc.constantFrom<Mishap>('refused', 'lost-request', 'lost-answer', 'declined'),
          ),
        }),
        { minLength: 1, maxLength: 2 },
      ),
      { minLength: 1, maxLength: 4 },
    )
    .map((stages) =>
      stages.map((steps, at) => steps.map((step, lane) => ({ ...step, name: `${at}.${lane}` }))),
    ),
});

/** Providers that count effects. Only that of a `rerun` step drops a repeat of its key. */
class World {
  readonly effects: string[] = [];
  private readonly called = new Set<string>();

  count(name: string) {
    return this.effects.filter((effect) => effect === name).length;
  }

  perform({ name, kind, mishap }: Step, context) {
    const befalls = this.called.has(name) && mishap !== 'declined' ? 'none' : mishap;
    this.called.add(name);
    if (befalls === 'declined') throw new HttpException('Declined', 402);
    if (befalls === 'refused') context.allowRetry();
    if (befalls === 'refused' || befalls === 'lost-request') throw new Error(befalls);
    if (kind === 'transaction') context.tx.onCommit(() => this.effects.push(name));
    else if (kind !== 'rerun' || this.count(name) === 0) this.effects.push(name);
    if (befalls === 'lost-answer') throw new Error(befalls);
    return name;
  }

  run(attempt: Attempt, step: Step) {
    const options = {
      plain: {},
      rerun: { onUnknown: 'rerun' },
      skip: { onUnknown: 'skip' },
      transaction: { transaction: true },
      lookup: { lookup: () => (this.count(step.name) > 0 ? step.name : null) },
    } as const;
    return attempt.step(step.name, (context) => this.perform(step, context), options[step.kind]);
  }
}

const UNDO: Step = { name: 'undo', kind: 'rerun', mishap: 'none' };

class Runner {
  constructor(private readonly world: World) {}

  async plain(attempt: Attempt, stages: Step[][]) {
    const results: unknown[] = [];
    for (const stage of stages) {
      const outcomes = await Promise.allSettled(stage.map((step) => this.world.run(attempt, step)));
      const errors = outcomes.flatMap((it) => (it.status === 'rejected' ? [it.reason] : []));
      if (errors.some((error) => error.status === 402)) await this.world.run(attempt, UNDO);
      if (errors.length > 0) throw errors[0];
      // What a skipped step gives depends on the crash.
      results.push(
        ...outcomes.filter((_, at) => stage[at]!.kind !== 'skip').map((it: any) => it.value),
      );
    }
    return results;
  }

  @Resumable('program')
  resumable(attempt: Attempt, stages: Step[][]) {
    return this.plain(attempt, stages);
  }
}

/** What the program comes to if nothing dies: its outcome, and the steps that it gets to. */
function model(stages: Step[][]) {
  const reached: Step[] = [];
  const isStuck = ({ kind, mishap }: Step) => kind === 'plain' && mishap.startsWith('lost');
  for (const stage of stages) {
    reached.push(...stage);
    if (stage.some(isStuck)) return { outcome: 'unknown', reached };
    if (stage.some(({ kind, mishap }) => mishap === 'declined' && kind !== 'skip')) {
      return { outcome: 'declined', reached: [...reached, UNDO] };
    }
  }
  const outcome = reached.filter(({ kind }) => kind !== 'skip').map(({ name }) => name);
  return { outcome, reached };
}

test('random programs of steps match a plain model, with a crash at every write', async () => {
  const seen = { finishedAfterCrash: 0, stranded: 0 };
  const property = fc.asyncProperty(program, async ({ stages, resumable }) => {
    const expected = model(stages);
    const plainSteps = expected.reached.filter(({ kind }) => kind === 'plain');
    let outcome: unknown;
    let stranded = 0;
    const points = await crashEverywhere(async (run) => {
      const world = new World();
      const runner = new Runner(world);
      outcome = await run((attempt) =>
        runner[resumable ? 'resumable' : 'plain'](attempt, stages),
      ).catch((error) => ({ 402: 'declined', 409: 'unknown' })[error.status as number] ?? error);

      const reached = new Set(expected.reached.map(({ name }) => name));
      expect(world.effects.filter((name) => !reached.has(name))).toEqual([]);
      expect(new Set(world.effects).size).toBe(world.effects.length);
      if (outcome === 'unknown') {
        if (expected.outcome !== 'unknown') stranded++;
        return;
      }
      expect(outcome).toEqual(expected.outcome);
      const due = expected.reached.filter((it) => it.kind !== 'skip' && it.mishap !== 'declined');
      expect(world.effects).toEqual(expect.arrayContaining(due.map(({ name }) => name)));
    });
    // The last trial had no crash.
    expect(outcome).toEqual(expected.outcome);
    // Only a crash between the start and the save of a step without options needs a person.
    // That leaves two points, and two more around the commit of a step beside it.
    const exposed = stages.filter((stage) => stage.some((step) => plainSteps.includes(step)));
    const commits = exposed.flat().filter(({ kind }) => kind === 'transaction');
    expect(stranded).toBeLessThanOrEqual(2 * (exposed.length + commits.length));
    seen.stranded += stranded;
    if (expected.outcome !== 'unknown') seen.finishedAfterCrash += points - stranded;
  });
  await fc.assert(property, { seed: 2027, numRuns: 300 });
  expect(seen.finishedAfterCrash).toBeGreaterThan(1000);
  expect(seen.stranded).toBeGreaterThan(50);
});
