import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tsImport } from 'tsx/esm/api';

const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');
const compile = (...flags) =>
  execFileSync(process.execPath, [tsc, '-p', 'tsconfig.build.json', ...flags], {
    stdio: 'inherit',
  });

rmSync('dist', { recursive: true, force: true });
compile();
// Jest suites of CommonJS apps cannot require an ES module.
compile(
  '--module',
  'commonjs',
  '--moduleResolution',
  'bundler',
  '--outDir',
  'dist/cjs',
  '--noCheck',
);
// TypeScript turns import() into a require() inside a callback. A bundler takes a package for
// optional only if its require() stands directly in a try block.
const DEFERRED_REQUIRE =
  /Promise\.resolve\(\)\.then\(\(\) => (__importStar\(require\('[^']+'\)\))\)/g;
for (const name of readdirSync('dist/cjs', { recursive: true, encoding: 'utf8' })) {
  if (!name.endsWith('.js')) continue;
  const file = `dist/cjs/${name}`;
  writeFileSync(file, readFileSync(file, 'utf8').replaceAll(DEFERRED_REQUIRE, '$1'));
}
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs" }\n');

// The console's page goes into the package as text, so that it needs no bundler and reads no file.
const { loadAssets } = await tsImport('../src/console/assets.ts', import.meta.url);
const loader = `async () => (${JSON.stringify(await loadAssets())});\n`;
writeFileSync('dist/esm/console/assets.js', `export const loadAssets = ${loader}`);
writeFileSync('dist/cjs/console/assets.js', `exports.loadAssets = ${loader}`);
