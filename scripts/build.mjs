import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';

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
