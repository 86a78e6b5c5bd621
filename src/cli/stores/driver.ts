import { realpathSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { Failure } from '../failure.js';

function isInstalled(require: NodeJS.Require, name: string): boolean {
  try {
    return Boolean(require.resolve(name));
  } catch {
    return false;
  }
}

/**
 * Loads the first of the packages that is installed. The current folder's project comes first,
 * since npx may run this command from a folder of its own.
 */
export function loadDriver(...names: string[]): { name: string; driver: unknown } {
  for (const from of [join(process.cwd(), 'package.json'), realpathSync(process.argv[1]!)]) {
    const require = createRequire(from);
    const name = names.find((each) => isInstalled(require, each));
    if (name) return { name, driver: require(name) };
  }
  throw new Failure(
    'failed',
    `The package ${names.join(' or ')} is not installed in ${process.cwd()}. Run this in your app's folder, or run: npm install ${names[0]}`,
  );
}
