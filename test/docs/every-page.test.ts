import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';
import '../support/nest-for-commonjs.js';
import { blocksOf, runBlock } from '../support/recipe.js';

const MANUAL = readdirSync('docs').filter((name) => name.endsWith('.md'));
const PAGES = ['../README.md', '../sample-app/README.md', ...MANUAL];
const BLOCKS = PAGES.flatMap((page) =>
  blocksOf(page).map((source, index) => ({
    name: `${page.replaceAll(/\W+/g, '-')}-${index + 1}`,
    source,
  })),
);
const textOf = (path: string) => readFileSync(path, 'utf8').replaceAll(/^```.*?^```/gms, '');

test('every example compiles under strict settings', async () => {
  const folder = 'build/examples';
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  for (const { name, source } of BLOCKS) writeFileSync(join(folder, `${name}.ts`), source);
  const compilerOptions = { rootDir: '../..', lib: ['es2023', 'dom'] };
  writeFileSync(
    join(folder, 'tsconfig.json'),
    JSON.stringify({ extends: '../../tsconfig.json', compilerOptions, include: ['*.ts'] }),
  );
  const result = await new Promise((done) =>
    execFile(process.execPath, ['node_modules/typescript/bin/tsc', '-p', folder], (error, output) =>
      done({ failed: !!error, output }),
    ),
  );
  expect(BLOCKS.length).toBeGreaterThan(20);
  expect(result).toEqual({ failed: false, output: '' });
}, 300_000);

// The others need a server, a test runner or something from the reader's app. They have own tests.
test.each(BLOCKS.filter(({ source }) => !/^declare |_URL\b|node:test/m.test(source)))(
  '$name runs',
  async ({ source }) => {
    await expect(runBlock(source, { console: { log: () => undefined } })).resolves.toBeDefined();
  },
);

test('every link leads to a file and a heading', () => {
  const anchorsOf = (path: string) =>
    Array.from(textOf(path).matchAll(/^#+ (.*)$/gm), ([, title]) =>
      title!
        .toLowerCase()
        .replaceAll(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    );
  const broken = PAGES.map((page) => join('docs', page)).flatMap((from) =>
    Array.from(textOf(from).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g))
      .filter(([, file, anchor]) => {
        const to = file ? join(dirname(from), file) : from;
        return !existsSync(to) || (anchor && !anchorsOf(to).includes(anchor));
      })
      .map(([link]) => `${from}: ${link}`),
  );
  expect(broken).toEqual([]);
});

test('the README lists every page', () => {
  const readme = textOf('README.md');
  expect(MANUAL.filter((page) => !readme.includes(`(docs/${page})`))).toEqual([]);
});
