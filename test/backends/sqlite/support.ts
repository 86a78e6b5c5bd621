import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll } from '@jest/globals';

const folder = mkdtempSync(join(tmpdir(), 'idempotency-sqlite-'));
afterAll(() => rmSync(folder, { recursive: true, force: true }));

/** The path of a database in a folder of its own. */
export const newFile = () => join(mkdtempSync(join(folder, 'db-')), 'app.db');
