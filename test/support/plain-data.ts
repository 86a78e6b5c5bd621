import fc from 'fast-check';

/** Few and similar leaves, so that near misses and equal pairs both come up often. */
const text = fc.oneof(
  fc.constantFrom(
    '',
    'a',
    'b',
    'ab',
    '1',
    'null',
    'é',
    'é',
    '\ud800',
    '\ufffd',
    '\0',
    '$date',
    '$$',
    '__proto__',
    'toJSON',
  ),
  fc.constantFrom('a', 'é', 'ǩ').map((end) => 'a'.repeat(60) + end),
);

export const plainData = fc.letrec<{ value: any }>((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    fc.constantFrom<unknown>(null, true, false, 0, 1, 1.5, Number.NaN, Infinity, 1n, -1n),
    text,
    fc.constantFrom(0, 1).map((time) => new Date(time)),
    fc.constantFrom('', 'a', 'ab').map((content) => Buffer.from(content)),
    fc.array(tie('value'), { maxLength: 3 }),
    fc
      .array(fc.tuple(text, tie('value')), { maxLength: 3 })
      .map((entries) => Object.fromEntries(entries)),
    fc.array(fc.tuple(text, tie('value')), { maxLength: 2 }).map((entries) => new Map(entries)),
    fc.array(text, { maxLength: 3 }).map((members) => new Set(members)),
  ),
})).value;
