import { cpSync, rmSync } from 'node:fs';
import { join } from 'node:path';

/** Each has its own version of Nest. */
export const FOLDERS = [import.meta.dirname, join(import.meta.dirname, 'nest-11')];

/** A copy and not a link, so that the package finds the same Nest as the peer does. */
export function copyPackage(root, name) {
  for (const folder of FOLDERS) {
    const target = join(folder, 'node_modules', name);
    rmSync(target, { recursive: true, force: true });
    for (const part of ['package.json', 'dist']) {
      cpSync(join(root, part), join(target, part), { recursive: true });
    }
  }
}

/** Gives what a worker's setup needs to run the other build. */
export function installBaseline(root) {
  copyPackage(root, 'baseline');
  return { contestant: 'ours', build: 'baseline' };
}
