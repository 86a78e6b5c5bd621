import { describe, expect, test } from '@jest/globals';
import { endingOf, objectionTo, type Answer, type Facts } from '../../src/core/ending.js';
import { NOT_KEPT } from '../../src/core/format/result.js';

const KINDS = ['success', 'redirect', 'rejection', 'failure', 'none'] as const;
const WORKS = ['not-started', 'running', 'returned', 'declined', 'failed'] as const;
const FLAGS = [
  'inTransaction',
  'doubt',
  'retryAllowed',
  'derivedKey',
  'preempted',
  'failedAfterwards',
  'byWork',
] as const;

/** From words such as "failed inTransaction after:rejected". */
function situation(words: string, kind: Answer['kind']): [Facts, Answer] {
  const [work, ...rest] = words.split(' ');
  const { byWork, ...flags } = Object.fromEntries(FLAGS.map((flag) => [flag, rest.includes(flag)]));
  const inherited = rest.find((word) => word.startsWith('after:'))?.slice('after:'.length);
  return [{ work, inherited, ...flags } as Facts, { kind, byWork, result: NOT_KEPT }];
}

// prettier-ignore
test.each([
  // What happened                                2xx        3xx          4xx          5xx          cut short
  ['not-started',                                'save       free         free         free         free'],
  ['not-started inTransaction',                  'save       free         free         free         free'],
  ['not-started doubt',                          'doubt      doubt        doubt        doubt        doubt'],
  ['not-started after:rolled-back',              'doubt      rolled-back  rolled-back  rolled-back  rolled-back'],
  ['not-started after:rejected',                 'save       rejected     rejected     rejected     rejected'],
  ['running byWork',                             'save       save         save         undecided    undecided'],
  ['running byWork retryAllowed',                'save       save         undecided    undecided    undecided'],
  ['running byWork doubt',                       'save       save         undecided    undecided    undecided'],
  ['running byWork inTransaction',               'undecided  undecided    undecided    undecided    undecided'],
  ['running preempted',                          'undecided  undecided    undecided    undecided    undecided'],
  ['returned',                                   'save       save         save         doubt        not-kept'],
  ['returned retryAllowed',                      'save       save         save         doubt        not-kept'],
  ['returned retryAllowed byWork',               'save       save         free         free         not-kept'],
  ['returned doubt',                             'save       save         doubt        doubt        not-kept'],
  ['returned preempted',                         'not-kept   not-kept     not-kept     not-kept     not-kept'],
  ['returned failedAfterwards',                  'doubt      doubt        doubt        doubt        not-kept'],
  ['returned failedAfterwards retryAllowed',     'doubt      doubt        doubt        doubt        not-kept'],
  ['returned inTransaction',                     'commit     commit       commit       free         free'],
  ['returned inTransaction doubt',               'commit     commit       doubt        doubt        doubt'],
  ['returned inTransaction preempted',           'save       free         free         free         free'],
  ['returned inTransaction failedAfterwards',    'save       free         free         free         free'],
  ['returned inTransaction derivedKey preempted','doubt      rolled-back  rolled-back  rolled-back  rolled-back'],
  ['declined',                                   'save       save         save         doubt        not-kept'],
  ['declined preempted',                         'not-kept   not-kept     not-kept     not-kept     not-kept'],
  ['declined retryAllowed',                      'save       free         free         free         free'],
  ['declined doubt retryAllowed',                'doubt      doubt        doubt        doubt        doubt'],
  ['declined inTransaction',                     'save       free         free         free         free'],
  ['declined inTransaction derivedKey',          'save       rejected     rejected     rejected     rejected'],
  ['declined inTransaction after:rolled-back',   'doubt      rolled-back  rolled-back  rolled-back  rolled-back'],
  ['failed',                                     'doubt      save         save         doubt        doubt'],
  ['failed preempted',                           'doubt      doubt        doubt        doubt        doubt'],
  ['failed retryAllowed',                        'save       free         free         free         free'],
  ['failed retryAllowed derivedKey',             'save       free         free         free         free'],
  ['failed inTransaction',                       'save       free         free         free         free'],
  ['failed inTransaction derivedKey',            'doubt      rolled-back  rejected     rolled-back  rolled-back'],
  ['failed inTransaction doubt',                 'doubt      doubt        doubt        doubt        doubt'],
])('work that is %s ends as the table says', (words, row) => {
  expect(KINDS.map((kind) => endingOf(...situation(words, kind)))).toEqual(row.split(/ +/));
});

describe('in every combination of facts', () => {
  const all = WORKS.flatMap((work) =>
    ['', 'after:rolled-back', 'after:rejected'].flatMap((after) =>
      Array.from({ length: 2 ** FLAGS.length }, (_, bits) =>
        [work, after, ...FLAGS.filter((_flag, at) => bits & (1 << at))].join(' '),
      ),
    ),
  ).flatMap((words) =>
    KINDS.map((kind) => {
      const [facts, answer] = situation(words, kind);
      return {
        ...facts,
        kind,
        ending: endingOf(facts, answer),
        objection: objectionTo(facts, answer),
      };
    }),
  );
  const runsAgain = all.filter(({ ending }) =>
    ['free', 'rolled-back', 'rejected'].includes(ending),
  );

  test('a retry runs only if nothing started, all was rolled back or the app said so', () => {
    expect(runsAgain.length).toBeGreaterThan(100);
    const unsafe = runsAgain.filter(
      (each) =>
        each.doubt || !(each.work === 'not-started' || each.inTransaction || each.retryAllowed),
    );
    expect(unsafe).toEqual([]);
  });

  test('a retry never runs after a 2xx', () => {
    expect(runsAgain.filter(({ kind }) => kind === 'success')).toEqual([]);
  });

  test('a record that earlier attempts left is never deleted', () => {
    expect(all.filter(({ inherited, ending }) => inherited && ending === 'free')).toEqual([]);
  });

  test('only work that returned and was waited for commits', () => {
    const commits = all.filter(({ ending }) => ending === 'commit');
    expect(new Set(commits.map((each) => [each.work, each.preempted].join()))).toEqual(
      new Set(['returned,false']),
    );
  });

  test('an answer that is saved also goes out', () => {
    expect(all.filter((each) => /^(save|commit)$/.test(each.ending) && each.objection)).toEqual([]);
  });
});

// prettier-ignore
test.each([
  // What happened              The steps                     2xx              4xx              429     5xx
  ['not-started',               'none',                      'save             free             free    free'],
  ['returned',                  'none',                      'save             save             free    free'],
  ['declined',                  'none',                      'save             save             free    free'],
  ['declined retryAllowed',     'none',                      'save             free             free    free'],
  ['failed',                    'none',                      'save             save             free    free'],
  ['not-started doubt',         'none',                      'doubt            doubt            doubt   doubt'],
  ['not-started',               'settled',                   'steps            steps/unknown    steps   steps'],
  ['returned',                  'settled',                   'save             save             steps   steps'],
  ['returned',                  'partial',                   'save             steps/unknown    steps   steps'],
  ['returned',                  'open',                      'steps/unknown    steps/unknown    steps   steps'],
  ['returned preempted',        'settled',                   'steps            steps            steps   steps'],
  ['returned preempted',        'settled methodEnded',       'method           method           method  method'],
  ['returned failedAfterwards', 'settled methodEnded',       'method           method/unknown   method  method'],
  ['declined retryAllowed',     'settled',                   'save             save             steps   steps'],
  ['declined',                  'partial',                   'steps            steps/unknown    steps   steps'],
  ['failed',                    'open',                      'steps            steps/unknown    steps   steps'],
  ['returned',                  'settled onlyAnswers methodEnded', 'save          save             keep    keep'],
  ['not-started',               'settled onlyAnswers',       'keep   keep/not-kept   keep/not-kept   keep/not-kept'],
])('work in steps that is %s, with %s, ends as the table says', (words, stepWords, expected) => {
  const [progress, ...flags] = stepWords.split(' ');
  const steps = { progress, methodEnded: flags.includes('methodEnded'), onlyAnswers: flags.includes('onlyAnswers') };
  const answers = [['success', 200], ['rejection', 400], ['rejection', 429], ['failure', 500]] as const;
  const endings = answers.map(([kind, status]) => {
    const [plain, answer] = situation(words, kind);
    const given = [{ ...plain, steps } as Facts, { ...answer, status }] as const;
    return [endingOf(...given), objectionTo(...given)].filter(Boolean).join('/');
  });
  expect(endings).toEqual(expected.split(/ +/));
});
