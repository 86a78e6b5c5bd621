import { fork } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';

/** Starts a file of programs/ in a process of its own, so that no contestant shares a heap or a JIT. */
export async function startWorker(program, setup, nodeFlags = []) {
  const child = fork(join(import.meta.dirname, 'programs', program), [JSON.stringify(setup)], {
    execArgv: ['--expose-gc', ...nodeFlags],
    env: { ...process.env, NODE_ENV: 'production' },
  });
  const exited = once(child, 'exit');
  const died = exited.then(([code]) => {
    throw new Error(`${program} ended with code ${code}: ${JSON.stringify(setup)}`);
  });
  const answer = async () => (await Promise.race([once(child, 'message'), died]))[0].value;
  await answer();
  return {
    ...setup,
    ask(method, ...args) {
      child.send({ method, args });
      return answer();
    },
    async stop() {
      child.disconnect();
      await exited;
    },
  };
}

export async function withWorkers(program, setups, use) {
  const workers = await Promise.all(setups.map((setup) => startWorker(program, setup)));
  try {
    return await use(workers);
  } finally {
    await Promise.all(workers.map((worker) => worker.stop()));
  }
}
