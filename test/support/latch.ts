export function latch<T = void>() {
  let open!: (value: T) => void;
  const opened = new Promise<T>((resolve) => (open = resolve));
  return { open, opened };
}

/** Work that tells when it has started, and goes on until it is told to end. */
export function pausedWork() {
  const started = latch();
  const ended = latch();
  return {
    started: started.opened,
    end: ended.open,
    run: () => {
      started.open();
      return ended.opened;
    },
  };
}
