import { symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

/** One file starts several times faster than the sources, and a run starts it again after each kill. */
export async function bundleApp(folder: string): Promise<string> {
  const outfile = join(folder, 'app.mjs');
  await symlink(
    fileURLToPath(new URL('../node_modules', import.meta.url)),
    join(folder, 'node_modules'),
  );
  await build({
    entryPoints: [fileURLToPath(new URL('app.ts', import.meta.url))],
    outfile,
    bundle: true,
    platform: 'node',
    format: 'esm',
    logLevel: 'error',
    banner: {
      js: "const require = process.getBuiltinModule('module').createRequire(import.meta.url);",
    },
    // Optional packages that the app never loads.
    external: [
      '@nestjs/graphql',
      '@nestjs/microservices',
      '@nestjs/swagger',
      '@nestjs/websockets',
      '@fastify/static',
      '@fastify/view',
      'class-transformer',
      'class-validator',
      // Too large to parse in the runs that do not need them.
      'mongodb',
      'mysql2',
    ],
  });
  return outfile;
}
