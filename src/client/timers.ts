/** A longer delay would make `setTimeout` fire at once. */
const MAX_DELAY_MS = 2 ** 31 - 1;

type Source = Partial<Pick<EventTarget, 'addEventListener' | 'removeEventListener'>> | undefined;

/** Calls `then` after `ms`, or sooner at one of the events. Returns what cancels that. */
function atFirst(ms: number, events: Record<string, Source>, then: () => void): () => void {
  const sources = Object.entries(events);
  const timer = setTimeout(then, Math.min(ms, MAX_DELAY_MS));
  for (const [type, source] of sources) source?.addEventListener?.(type, then);
  return () => {
    clearTimeout(timer);
    for (const [type, source] of sources) source?.removeEventListener?.(type, then);
  };
}

/** Ends early at an abort and, if `untilOnline`, when a browser gets its network back. */
export function pause(
  ms: number,
  signal: AbortSignal | undefined,
  untilOnline: boolean,
): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const online = untilOnline ? (globalThis as Source) : undefined;
    const cancel = atFirst(ms, { abort: signal, online }, () => {
      cancel();
      resolve();
    });
  });
}

/** By hand, because React Native has neither `AbortSignal.timeout()` nor `AbortSignal.any()`. */
export function withTimeout<Result>(
  ms: number,
  signal: AbortSignal | undefined,
  work: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const controller = new AbortController();
  let cancel: (() => void) | undefined;
  return new Promise<Result>((resolve, reject) => {
    const giveUp = (): void => {
      reject(new Error(signal?.aborted ? 'Aborted.' : `No answer within ${ms} ms.`));
      controller.abort();
    };
    if (signal?.aborted) return giveUp();
    cancel = atFirst(ms, { abort: signal }, giveUp);
    work(controller.signal).then(resolve, reject);
  }).finally(cancel);
}
