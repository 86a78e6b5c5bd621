/** Replaces the real one in a quick run, which leaves such suites out and reports no skip. */
export const describeWith = () => () => undefined;
