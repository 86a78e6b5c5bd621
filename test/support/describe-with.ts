import { describe } from '@jest/globals';

/** `describe`, or a skip that says what is missing and how to install it. */
export function describeWith(available: unknown, install: string) {
  return (title: string, suite: () => void) => {
    if (!available) process.stderr.write(`SKIPPED: ${title}. To run it: ${install}\n`);
    (available ? describe : describe.skip)(title, suite);
  };
}
