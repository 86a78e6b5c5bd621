// `npm run test:quick`. A suite that needs a server or a browser says so with describeWith(), and
// is left out here. So is a file that has only such suites, which Jest would take for an error.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import base from '../../jest.config.js';

const TESTS = dirname(import.meta.dirname);
const RELATIVE_IMPORT = /^(?:import|export|\})(?! type )[^'\n]*'(\.[^']*)\.js';$/gm;
const TOP_LEVEL_TEST = /^(describe|test|it)\b/m;

/** The file, and all that its relative imports lead to. */
function modulesOf(testFile) {
  const files = new Set([testFile]);
  for (const file of files) {
    for (const [, path] of readFileSync(file, 'utf8').matchAll(RELATIVE_IMPORT)) {
      const imported = join(dirname(file), `${path}.ts`);
      if (existsSync(imported)) files.add(imported);
    }
  }
  return files;
}

function isQuick(file) {
  const source = readFileSync(file, 'utf8');
  // Each program that a test starts, be it the compiler or another Node, takes seconds.
  if (source.includes("'node:child_process'")) return false;
  return (
    TOP_LEVEL_TEST.test(source) || !modulesOf(file).has(join(TESTS, 'support/describe-with.ts'))
  );
}

export default {
  ...base,
  rootDir: dirname(TESTS),
  testMatch: readdirSync(TESTS, { recursive: true, encoding: 'utf8' })
    .filter((name) => name.endsWith('.test.ts') && isQuick(join(TESTS, name)))
    .map((name) => `<rootDir>/test/${name}`),
  moduleNameMapper: {
    '/describe-with\\.js$': '<rootDir>/test/quick/describe-with.ts',
    ...base.moduleNameMapper,
  },
  // Jest would use one core fewer than there are, which on two is half.
  maxWorkers: '100%',
};
