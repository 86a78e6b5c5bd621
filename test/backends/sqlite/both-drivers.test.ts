import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { beforeAll, expect, test } from '@jest/globals';
import { build } from 'esbuild';
import { CHECKS } from './checks.js';
import { PROCESS_CHECKS } from './process-checks.js';
import { STORE_CHECKS } from './store-checks.js';
import { newFile, onBothDrivers } from './support.js';

const outfile = `${newFile()}.mjs`;

beforeAll(async () => {
  const entryPoints = ['test/backends/sqlite/program.ts'];
  await build({ entryPoints, outfile, bundle: true, format: 'esm', platform: 'node' });
});

onBothDrivers((driver, node) => {
  test.each(Object.keys({ ...CHECKS, ...PROCESS_CHECKS, ...STORE_CHECKS }))(
    '%s',
    async (name) => {
      const env = { DRIVER: driver, FILE: newFile(), NODE_NO_WARNINGS: '1' };
      const options = { env, timeout: 110_000 };
      const { stderr } = await promisify(execFile)(node, [outfile, 'check', name], options);
      expect(stderr).toBe('');
    },
    120_000,
  );
});
