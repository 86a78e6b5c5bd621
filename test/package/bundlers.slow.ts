import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { build } from 'esbuild';
import { createApp, pack, run } from './run.js';

/** What every bundle of Nest leaves out, because Nest itself imports these only on demand. */
const EXTERNALS = [
  '@nestjs/microservices',
  '@nestjs/websockets',
  'class-transformer',
  'class-validator',
];
const REQUIRE = `import { createRequire as forBundle } from 'node:module'; const require = forBundle(import.meta.url);`;

const folder = mkdtempSync(join(tmpdir(), 'idempotency-bundles-'));
let tarball: string;

beforeAll(async () => void ({ tarball } = await pack(folder)));
afterAll(() => rmSync(folder, { recursive: true, force: true }));

const withEsbuild =
  (format: 'esm' | 'cjs') => async (app: string, entry: string, external: string[]) => {
    const outfile = join(folder, format === 'esm' ? 'bundle.mjs' : 'bundle.cjs');
    await build({
      entryPoints: [join(app, entry)],
      outfile,
      bundle: true,
      platform: 'node',
      format,
      external,
      banner: { js: format === 'esm' ? REQUIRE : '' },
      logLevel: 'silent',
    });
    return outfile;
  };

async function withWebpack(app: string, entry: string, externals: string[]) {
  const config = `module.exports = {
    mode: 'none',
    target: 'node',
    entry: './${entry}',
    output: { path: ${JSON.stringify(folder)}, filename: 'bundle.cjs', asyncChunks: false },
    externalsType: 'commonjs',
    externals: new RegExp('^(${externals.join('|')})'),
  };`;
  writeFileSync(join(app, 'webpack.config.js'), config);
  await run(app, 'npx', '--no', 'webpack');
  return join(folder, 'bundle.cjs');
}

const BUNDLERS = {
  'esbuild as ESM': withEsbuild('esm'),
  'esbuild as CommonJS': withEsbuild('cjs'),
  webpack: withWebpack,
};

describe.each([
  { nest: 11, entry: 'main.cjs', swagger: false },
  { nest: 11, entry: 'main.cjs', swagger: true },
  { nest: 12, entry: 'main.mjs', swagger: false },
])('an HTTP app on Nest $nest, from $entry, with Swagger: $swagger', ({ nest, entry, swagger }) => {
  const app = join(folder, `nest-${nest}-${swagger}`);
  const ofNest = ['common', 'core', 'platform-express', ...(swagger ? ['swagger'] : [])];
  const external = [...EXTERNALS, ...(swagger ? ['@fastify/static'] : [])];

  beforeAll(() =>
    createApp(app, 'test/package/http-app.ts', entry, [
      tarball,
      ...ofNest.map((name) => `@nestjs/${name}@${nest}`),
      'reflect-metadata',
      'rxjs@7',
      'webpack@5',
      'webpack-cli@6',
    ]),
  );

  test.each(Object.entries(BUNDLERS))('runs once when bundled by %s', async (_name, bundle) => {
    // The bundle lies outside the app, where it finds no node_modules.
    const output = await run(folder, process.execPath, await bundle(app, entry, external));
    expect(JSON.parse(output)).toEqual({ replies: ['1', '1'], documented: swagger });
  });
});
