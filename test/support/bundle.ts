import { symlinkSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { buildSync } from 'esbuild';

/** Builds a program into `folder`. It then starts in less than half the time that tsx needs. */
export function bundleInto(folder: string, program: string) {
  const outfile = join(folder, 'app.mjs');
  buildSync({
    entryPoints: [program],
    outfile,
    bundle: true,
    format: 'esm',
    platform: 'node',
    packages: 'external',
  });
  symlinkSync(resolve('node_modules'), join(folder, 'node_modules'));
  return outfile;
}
