import { readFileSync } from 'node:fs';

export interface Run {
  key: string;
  release: 'old' | 'new';
  recovering: boolean;
  derived: string;
}

/** Every run of the work for a key, on any replica. Replicas note a run before anything else. */
export function runsIn(ledger: string, key: string): Run[] {
  const lines = readFileSync(ledger, 'utf8').split('\n').slice(0, -1);
  return lines.map((line) => JSON.parse(line)).filter((run) => run.key === key);
}
