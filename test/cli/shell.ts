import { spawn, type ChildProcessWithoutNullStreams } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdirSync, mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join, resolve } from 'node:path';
import { afterAll, beforeAll } from '@jest/globals';
import { build, type Plugin } from 'esbuild';
import { loadAssets } from '../../src/console/assets.js';
import type { Store } from '../faults/stores.js';
import { findProgram } from '../support/programs.js';
import { SQLITE_DRIVER } from '../support/sqlite-file.js';

export const SCRIPT = process.platform === 'linux' && findProgram('script');
export const INSTALL_SCRIPT = 'apt-get install bsdutils';

/** For each project, the one package that it has, and the folder that this links to. */
const PROJECTS = {
  ioredis: ['ioredis', 'ioredis'],
  'ioredis 5': ['ioredis', 'ioredis-5'],
  'node-redis': ['redis', 'redis'],
  'node-redis 5': ['redis', 'redis-5'],
  pg: ['pg', 'pg'],
  mysql: ['mysql2', 'mysql2'],
  mariadb: ['mysql2', 'mysql2'],
  mongodb: ['mongodb', 'mongodb'],
  sqlite: SQLITE_DRIVER === 'node:sqlite' ? undefined : ['better-sqlite3', 'better-sqlite3'],
  bare: undefined,
} as const;

export type Project = keyof typeof PROJECTS;
export type Shell = ReturnType<typeof shellIn>;
export type Env = Record<string, string | undefined>;

let folder: string;

/** As in the package, where the build has put the console's page in as text. */
const builtPage: Plugin = {
  name: 'built page',
  setup: (bundler) =>
    bundler.onLoad({ filter: /console.assets\.ts$/ }, async () => ({
      contents: `export const loadAssets = async () => (${JSON.stringify(await loadAssets())});`,
    })),
};

// The command lies outside every project and has no packages beside it, as when npx fetches it.
beforeAll(async () => {
  folder = mkdtempSync(join(tmpdir(), 'idempotency-command-'));
  await build({
    entryPoints: ['src/cli/main.ts'],
    outdir: join(folder, 'command'),
    outExtension: { '.js': '.mjs' },
    bundle: true,
    splitting: true,
    format: 'esm',
    platform: 'node',
    packages: 'external',
    plugins: [builtPage],
  });
  const main = join(folder, 'command/main.mjs');
  chmodSync(main, 0o755);
  for (const [project, driver] of Object.entries(PROJECTS)) {
    const modules = join(folder, project, 'node_modules');
    mkdirSync(join(modules, '.bin'), { recursive: true });
    symlinkSync(main, join(modules, '.bin/idempotency-keys'));
    if (driver) symlinkSync(resolve('node_modules', driver[1]), join(modules, driver[0]));
  }
});
afterAll(() => rmSync(folder, { recursive: true }));

/** Collects what a process prints. `ended` resolves to all of it. */
function watch(child: ChildProcessWithoutNullStreams) {
  const seen = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr'] as const) {
    child[name].setEncoding('utf8').on('data', (text) => (seen[name] += text));
  }
  child.stdin.on('error', () => undefined);
  const ended = once(child, 'close').then(() => ({
    code: child.exitCode,
    ...seen,
    get objects(): any[] {
      return seen.stdout
        .split('\n')
        .slice(0, -1)
        .map((line) => JSON.parse(line));
    },
  }));
  async function until(pattern: RegExp) {
    const gone = ended.then(() => true);
    while (!pattern.test(seen.stdout)) {
      const isOver = (await Promise.race([once(child.stdout, 'data'), gone])) === true;
      if (isOver && !pattern.test(seen.stdout)) {
        throw new Error(`It ended without ${pattern}: ${seen.stdout}${seen.stderr}`);
      }
    }
    return seen.stdout;
  }
  return { child, ended, until };
}

/** A shell in the folder of a project. Each function takes a line as a person would type it. */
export function shellIn(project: Project, variables: Env = {}) {
  const cwd = join(folder, project);
  const path = [join(cwd, 'node_modules/.bin'), dirname(process.execPath), process.env.PATH];
  const env = { PATH: path.join(delimiter), HOME: cwd, SHELL: '/bin/sh', ...variables };
  const start = (line: string) =>
    watch(spawn('bash', ['-o', 'pipefail', '-c', line], { cwd, env }));
  const sh = (line: string, input = '') => {
    const { child, ended } = start(line);
    child.stdin.end(input);
    return ended.then(plain);
  };
  return {
    cwd,
    start,
    sh,
    run: (args: string, input?: string) => sh(`idempotency-keys ${args}`, input),
    /** On a terminal, whose whole screen is `stdout`. */
    atTerminal: (line: string) =>
      watch(spawn(SCRIPT as string, ['-qec', line, '/dev/null'], { cwd, env })),
  };
}

/** Keeps Jest from parsing text as JSON when it compares or prints a result. */
function plain<Result extends object>(result: Result): Result {
  return Object.defineProperty(result, 'objects', { enumerable: false });
}

export function variablesFor({ driver, url, space }: Store): Env {
  return {
    IDEMPOTENCY_URL: url,
    IDEMPOTENCY_PREFIX: `${space}:`,
    IDEMPOTENCY_COLLECTION: space,
    [driver === 'pg' ? 'IDEMPOTENCY_SCHEMA' : 'IDEMPOTENCY_TABLE']: space,
  };
}
