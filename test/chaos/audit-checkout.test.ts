import { expect, test } from '@jest/globals';
import { audit } from '../../chaos/audit.js';
import { checkoutReply, spell, type Inspection, type StepName } from '../../chaos/protocol.js';

const reply = (status: number, ids: object) => spell(checkoutReply(status, { key: 'k', ...ids }));
const PAID = { order: 'order', charge: 'charge', courier: 'courier' };
const WITH_RECEIPT = reply(201, { ...PAID, receipt: 'receipt' });
const NO_RECEIPT = reply(201, PAID);
const UNDONE = reply(402, { order: 'order', charge: 'charge', undo: 'undo' });

/** One checkout that had its four effects and says so, but for the changes given. */
function findings({
  ran = 'order charge courier receipt',
  declined = false,
  saved = WITH_RECEIPT,
  replies = [saved] as string[],
  state = 'finished' as Inspection['state'],
  begun = true,
  listed = false,
  unanswered = false,
}) {
  const keyIf = (condition: boolean) => new Set(condition ? ['k'] : []);
  const steps = ran.split(' ').filter(Boolean) as StepName[];
  return audit({
    work: 'steps',
    allowsUnknown: false,
    lives: [],
    payments: [{ key: 'k', replies: new Set(replies) }],
    effects: steps.map((step) => ({
      key: 'k',
      id: step,
      step,
      declined: declined && step === 'charge',
    })),
    records: new Map([['k', { state, saved }]]),
    listed: keyIf(listed),
    begun: keyIf(begun),
    unanswered: keyIf(unanswered),
  });
}

type Changes = Parameters<typeof findings>[0];

test.each<[string, Changes]>([
  ['finished', {}],
  ['finished', { saved: NO_RECEIPT }],
  ['finished without a receipt', { ran: 'order charge courier', saved: NO_RECEIPT }],
  ['declined and undone', { ran: 'order charge undo', declined: true, saved: UNDONE }],
  ['never started', { state: 'absent', ran: '', replies: [], begun: false }],
])('the audit accepts a checkout that ends %s', (ending, checkout) => {
  expect(findings(checkout).violations.size).toBe(0);
  expect([...findings(checkout).endings]).toEqual([[ending, 1]]);
});

test.each<[string, Changes]>([
  ['ran twice', { ran: 'order order charge courier receipt' }],
  ['ran twice', { ran: 'order charge courier receipt receipt' }],
  ['ran twice', { ran: 'order charge undo undo', declined: true }],
  ['effect missing', { ran: 'order charge receipt' }],
  ['effect missing', { ran: 'order charge', declined: true }],
  ['effect not due', { ran: 'order charge courier undo' }],
  ['effect not due', { ran: 'order charge undo courier', declined: true }],
  ['effect not due', { ran: 'order charge undo receipt', declined: true }],
  ['replies differ', { replies: [NO_RECEIPT] }],
  ['reply describes no effect', { replies: [reply(201, { ...PAID, courier: 'another' })] }],
  ['saved reply describes no effect', { ran: 'order charge courier', replies: [] }],
  ['record lost', { state: 'absent', ran: '', replies: [] }],
  ['record lost', { state: 'absent', begun: false }],
  ['late retry unanswered', { unanswered: true }],
  ['left unsettled', { state: 'unknown' }],
  ['left unsettled', { state: 'in-progress' }],
  ['left unsettled', { listed: true }],
])('the audit of a checkout reports "%s" for %j', (rule, checkout) => {
  expect(findings(checkout).violations.get(rule)).toBe(1);
});
