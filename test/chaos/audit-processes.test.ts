import { expect, test } from '@jest/globals';
import type { Life } from '../../chaos/audit-processes.js';
import { audit } from '../../chaos/audit.js';

/** The rules that one process broke. Its heap samples are in megabytes. */
function violations({ heap = [], exit, answered = 100_000 }: Partial<Life>) {
  const bytes = heap.map((megabytes) => megabytes * 2 ** 20);
  const findings = audit({
    work: 'plain',
    allowsUnknown: true,
    lives: [{ app: 'express', hasShutdownHooks: true, answered, heap: bytes, exit }],
    payments: [],
    effects: [],
    records: new Map(),
    listed: new Set(),
    begun: new Set(),
    unanswered: new Set(),
  });
  return [...findings.violations.keys()];
}

test.each<[string, Parameters<typeof violations>[0]]>([
  ['ends by SIGTERM', { exit: { afterMs: 900, by: 'SIGTERM' } }],
  ['exits with 0', { exit: { afterMs: 900, by: 0 } }],
  ['grows only while it warms up', { heap: [20, 26, 30, 30, 31, 30, 31, 31] }],
  ['is still warming up at its end', { heap: [30, 31, 32, 33, 34, 35, 36, 37], answered: 3000 }],
  ['holds more for the time of a fault', { heap: [30, 30, 30, 30, 45, 30, 30, 50] }],
])('the audit accepts a process that %s', (_, life) => {
  expect(violations(life)).toEqual([]);
});

test.each<[string, Parameters<typeof violations>[0]]>([
  ['did not exit in time', { exit: { afterMs: 23_000, by: 'SIGKILL' } }],
  ['failed at shutdown', { exit: { afterMs: 900, by: 1 } }],
  ['heap grew', { heap: [30, 31, 32, 33, 34, 35, 36, 37] }],
  ['heap grew', { heap: [30, 33, 36, 39, 42, 45, 48, 51], answered: 3000 }],
  ['heap grew', { heap: [30, 30, 60, 30, 30, 30, 33, 33] }],
])('the audit reports "%s" for %j', (rule, life) => {
  expect(violations(life)).toEqual([rule]);
});
