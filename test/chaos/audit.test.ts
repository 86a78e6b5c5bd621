import { expect, test } from '@jest/globals';
import { audit } from '../../chaos/audit.js';
import { replyTo, spell, type Inspection } from '../../chaos/protocol.js';

const effect = (id: string) => ({ key: 'k', id, declined: false });
const reply = (id: string) => spell(replyTo(effect(id)));

/** One key that ran as `a`, was answered so and is saved so, but for the changes given. */
function findings({
  ran = ['a'],
  replies = ['a'],
  state = 'finished' as Inspection['state'],
  saved = 'a',
  listed = false,
  transaction = false,
  allowsUnknown = true,
}) {
  return audit({
    work: transaction ? 'transaction' : 'plain',
    allowsUnknown,
    lives: [],
    payments: [{ key: 'k', replies: new Set(replies.map(reply)) }],
    effects: ran.map(effect),
    records: new Map([['k', { state, saved: reply(saved) }]]),
    listed: new Set(listed ? ['k'] : []),
    begun: new Set(),
    unanswered: new Set(),
  });
}

test.each<[string, Parameters<typeof findings>[0]]>([
  ['finished', {}],
  ['never started', { state: 'absent', ran: [], replies: [] }],
  ['unknown and charged', { state: 'unknown', listed: true }],
  ['unknown and not charged', { state: 'unknown', listed: true, ran: [], replies: [] }],
])('the audit accepts a key that ends %s', (ending, key) => {
  expect(findings(key).violations.size).toBe(0);
  expect([...findings(key).endings]).toEqual([[ending, 1]]);
});

test.each<[string, Parameters<typeof findings>[0]]>([
  ['ran twice', { ran: ['a', 'b'] }],
  ['replies differ', { replies: ['a', 'b'] }],
  ['reply describes no effect', { replies: ['b'] }],
  ['saved reply describes no effect', { saved: 'b' }],
  ['saved reply describes no effect', { ran: [], replies: [] }],
  ['record lost', { state: 'absent' }],
  ['list of unknown keys is wrong', { state: 'unknown' }],
  ['list of unknown keys is wrong', { listed: true }],
  ['ended unknown', { state: 'unknown', listed: true, allowsUnknown: false }],
  ['ended unknown', { state: 'unknown', listed: true, allowsUnknown: false, ran: [], replies: [] }],
  ['left unsettled', { state: 'in-progress' }],
  ['left unsettled', { state: 'not-kept' }],
  ['left unsettled', { transaction: true, state: 'unknown', listed: true }],
  ['left unsettled', { transaction: true, state: 'absent', ran: [], replies: [] }],
  ['left unsettled', { transaction: true, replies: [] }],
])('the audit reports "%s" for %j', (rule, key) => {
  expect(findings(key).violations.get(rule)).toBe(1);
  expect(findings(key).examples).toContainEqual(expect.stringContaining(`${rule}: {"key":"k"`));
});
