import { constants } from 'node:os';

/** SIGINT too, which is how pm2 stops a process. */
const SIGNALS = ['SIGTERM', 'SIGINT'] as const;

/** A process may hold several apps. They share a listener, or each would leave it to the others. */
const tasks = new Set<() => Promise<void>>();

function ignore(): void {}

/**
 * The listeners of `signal-exit`, which many libraries load. They end the process only if nothing
 * else listens, and run their tasks at any exit. Versions 4 and 3 each publish their count.
 */
function signalExitListeners(): number {
  const emitters: ({ count: number } | undefined)[] = [
    Reflect.get(globalThis, Symbol.for('signal-exit emitter')),
    Reflect.get(process, '__signal_exit_emitter__'),
  ];
  return emitters.reduce((sum, emitter) => sum + (emitter?.count ?? 0), 0);
}

/** Listens while there are tasks. Prepended and once, so that libraries that count listeners miss it. */
function listen(signal: NodeJS.Signals): void {
  process.off(signal, onSignal);
  if (tasks.size > 0) process.prependOnceListener(signal, onSignal);
}

function onSignal(signal: NodeJS.Signals): void {
  // Whoever else listens decides how the process ends, and may do so by sending the signal again.
  if (process.listenerCount(signal) > signalExitListeners()) {
    return process.nextTick(listen, signal);
  }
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
  tasks.add(task);
  SIGNALS.forEach(listen);
  return () => {
    tasks.delete(task);
    SIGNALS.forEach(listen);
  };
}
