import { execFile } from 'node:child_process';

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
      { cwd, env: { ...env, NO_COLOR: '1' }, maxBuffer: 2 ** 28 },
      (error, output) =>
        error ? reject(new Error(`${error.message}\n${output.slice(-5000)}`)) : resolve(output),
    ),
  );
}
