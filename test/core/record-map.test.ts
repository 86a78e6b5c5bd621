import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { RecordMap } from '../../src/core/record-map.js';

it('a RecordMap holds what a Map holds, across its batches of deletes', () => {
  const steps = fc.array(fc.tuple(fc.boolean(), fc.nat(700)), { minLength: 2000, maxLength: 2000 });
  fc.assert(
    fc.property(steps, (script) => {
      const [actual, expected] = [new RecordMap(), new Map()].map((map) =>
        script.map(([adds, key], step) => {
          const before = map.get(String(key));
          if (adds) map.set(String(key), [step]);
          else map.delete(String(key));
          return [before, map.size].join();
        }),
      );
      expect(actual).toEqual(expected);
    }),
    { seed: 7, numRuns: 10 },
  );
});
