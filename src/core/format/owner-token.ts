import { randomBytes } from 'node:crypto';

/** What the attempts on an unfinished record may have done, once none of them is running. */
export type Residue =
  /** Nobody knows whether the work took effect. */
  | 'doubt'
  /** Every transaction was rolled back, but a provider may have acted on a derived key. */
  | 'rolled-back'
  /** The same, where the work itself said no with a 4xx, so that nobody needs to look. */
  | 'rejected'
  /** Every effect was inside a step, so the record's entries tell all. */
  | 'steps';

const PROCESS_ID = randomBytes(9).toString('base64url');
let count = 0;

// Stored format: a token's first letter is the residue that its owner leaves if it dies.
const PREFIXES: Record<Residue, string> = {
  doubt: `p${PROCESS_ID}`,
  'rolled-back': `t${PROCESS_ID}`,
  rejected: `r${PROCESS_ID}`,
  steps: `s${PROCESS_ID}`,
};

const RESIDUES: Record<string, Residue> = { t: 'rolled-back', r: 'rejected', s: 'steps' };

export function newOwnerToken(residue: Residue): string {
  return PREFIXES[residue] + (count++).toString(36);
}

export function isResidue(name: string): name is Residue {
  return name in PREFIXES;
}

export function residueOf(owner: string): Residue {
  return RESIDUES[owner[0]!] ?? 'doubt';
}
