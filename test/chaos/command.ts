import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** Starts what `npm run chaos` starts. */
export function startChaos(args: string[], env = {}) {
  const child = spawn(process.execPath, ['--import', 'tsx', 'chaos/main.ts', ...args], {
    cwd: ROOT,
    env: { ...process.env, ...env },
  });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (text) => (output += text));
  return {
    child,
    output: () => output,
    /** The apps share the command's output, so it closes only when they too have ended. */
    ended: once(child, 'close').then(([code]) => ({ code, output })),
  };
}
