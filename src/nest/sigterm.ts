import { constants } from 'node:os';

/** SIGINT too, which is how pm2 stops a process. */
const SIGNALS = ['SIGTERM', 'SIGINT'] as const;

/** A process may hold several apps. They share a listener, or each would leave it to the others. */
const tasks = new Set<() => Promise<void>>();

function ignore(): void {}

function onSignal(signal: NodeJS.Signals): void {
  // Whoever else listens decides how the process ends.
  if (process.listenerCount(signal) > 0) return;
  // A signal often comes twice: to the whole group, and passed on by npm.
  process.on(signal, ignore);
  void Promise.allSettled(Array.from(tasks, (task) => task())).then(() => {
    process.off(signal, ignore);
    process.kill(process.pid, signal);
    // The first process of a container is not ended by a signal for which it has no listener.
    process.exit(128 + constants.signals[signal]);
  });
}

/**
 * Runs `task` before a signal that nothing else listens for ends the process. Returns a function
 * that undoes this.
 */
export function beforeUnheardSignal(task: () => Promise<void>): () => void {
  // First and once, so that other listeners, which may count too, find it gone.
  if (tasks.size === 0) for (const name of SIGNALS) process.prependOnceListener(name, onSignal);
  tasks.add(task);
  return () => {
    tasks.delete(task);
    if (tasks.size === 0) for (const name of SIGNALS) process.off(name, onSignal);
  };
}
