import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { send } from '../support/client.js';

const FROM_SOURCE = [process.execPath, '--import', 'tsx', 'sample-app/src/main.ts'];

export type SampleApp = Awaited<ReturnType<typeof startSampleApp>>;

/** Starts the sample app as a process of its own, and waits until it prints its address. */
export async function startSampleApp(env = {}, [program, ...args] = FROM_SOURCE, cwd = '.') {
  const defaults = {
    PORT: '0',
    HOST: '',
    CARD_DELAY_MS: '0',
    // The background stays out of a test that does not ask for it.
    RECOVERY_INTERVAL_MS: '3600000',
    REDIS_URL: '',
    DATABASE_URL: '',
  };
  // A group of its own, because `npm start` puts other processes in between.
  const child = spawn(program!, args, {
    cwd,
    env: { ...process.env, ...defaults, ...env },
    detached: true,
  });
  const closed = once(child, 'close');
  let output = '';
  const url = await new Promise<string>((resolve, reject) => {
    child.stderr.on('data', (chunk) => (output += chunk));
    child.stdout.on('data', (chunk) => {
      const address = /is at (\S+) /.exec((output += chunk))?.[1];
      if (address) resolve(address);
    });
    closed.then(() => reject(new Error(`Exited with ${child.exitCode}: ${output}`)), reject);
  });
  return {
    url,
    output: () => output,
    get: async (path: string) => (await send(url + path, { method: 'GET' })).json,
    order: (key: string, body: unknown) => send(`${url}/orders`, { key, body }),
    resolve: (key: string) => send(`${url}/operator/checkouts/${encodeURIComponent(key)}/resolve`),
    async stop(signal: NodeJS.Signals = 'SIGTERM') {
      if (child.exitCode === null && child.signalCode === null) process.kill(-child.pid!, signal);
      await closed;
    },
  };
}
