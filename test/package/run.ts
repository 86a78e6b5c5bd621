import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/** Gives a command's output, or fails with all of it. */
export function run(cwd: string, program: string, ...args: string[]) {
  // npm passes its project's settings down, and they would outrank those of the app in `cwd`.
  const env = Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^npm_(package|config_local)/.test(name)),
  );
  return new Promise<string>((resolve, reject) =>
    execFile(
      program,
      args,
      // An install from git also compiles SQLite, which takes minutes if it is optimised.
      { cwd, env: { ...env, NO_COLOR: '1', CFLAGS: '-O0', CXXFLAGS: '-O0' }, maxBuffer: 2 ** 28 },
      (error, output) =>
        error ? reject(new Error(`${error.message}\n${output.slice(-5000)}`)) : resolve(output),
    ),
  );
}

/** Builds the package, and puts its tarball in the folder. */
export async function pack(folder: string) {
  await run('.', 'npm', 'run', 'build');
  const flags = ['--json', '--ignore-scripts', '--pack-destination', folder];
  const report = await run('.', 'npm', 'pack', ...flags);
  const [{ filename, files }] = JSON.parse(report.slice(report.indexOf('[')));
  return { tarball: join(folder, filename), files: files as { path: string }[] };
}

/** Installs the packages in a new folder, and compiles the source there to `main`. */
export async function createApp(folder: string, source: string, main: string, packages: string[]) {
  mkdirSync(folder);
  writeFileSync(join(folder, 'package.json'), '{}');
  // The lowest releases of Nest's packages do not all accept each other as peers.
  const flags = ['--ignore-scripts', '--legacy-peer-deps'];
  await run(folder, 'npm', 'install', ...flags, '@types/node@20', ...packages);
  const files = [main.replace(/js$/, 'ts')];
  cpSync(source, join(folder, files[0]!));
  const compilerOptions = {
    target: 'es2023',
    module: 'nodenext',
    types: ['node'],
    experimentalDecorators: true,
    emitDecoratorMetadata: true,
    // The lowest rxjs does not export its types.
    noImplicitAny: false,
    skipLibCheck: true,
  };
  writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify({ compilerOptions, files }));
  await run('.', 'npx', 'tsc', '-p', folder);
}
