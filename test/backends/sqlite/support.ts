import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe } from '@jest/globals';
import { describeWith } from '../../support/describe-with.js';

const folder = mkdtempSync(join(tmpdir(), 'idempotency-sqlite-'));
afterAll(() => rmSync(folder, { recursive: true, force: true }));

/** The path of a database in a folder of its own. */
export const newFile = () => join(mkdtempSync(join(folder, 'db-')), 'app.db');

/** `node` is the path of a Node that has the driver. */
export function onBothDrivers(suite: (driver: string, node: string) => void) {
  const { CURRENT_NODE } = process.env;
  describe('on better-sqlite3', () => suite('better-sqlite3', process.execPath));
  describeWith(CURRENT_NODE, 'set CURRENT_NODE to the path of a current node')(
    'on node:sqlite',
    () => suite('node:sqlite', CURRENT_NODE!),
  );
}
