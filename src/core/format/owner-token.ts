import { randomBytes } from 'node:crypto';

const PROCESS_ID = randomBytes(9).toString('base64url');
let count = 0;

// Stored format: the first letter says whether every attempt on the record ran in a transaction.
const TRANSACTIONAL = 't';
const PLAIN = 'p';
// Joined once, or each token in memory would be three strings.
const [TRANSACTIONAL_START, PLAIN_START] = [TRANSACTIONAL + PROCESS_ID, PLAIN + PROCESS_ID];

export function newOwnerToken(transactional: boolean): string {
  return (transactional ? TRANSACTIONAL_START : PLAIN_START) + (count++).toString(36);
}

/** Whether this owner's unfinished record proves that nothing has taken effect. */
export function leavesNoEffect(owner: string): boolean {
  return owner.startsWith(TRANSACTIONAL);
}
