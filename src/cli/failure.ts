export const EXIT = {
  done: 0,
  /** The store could not be used. */
  failed: 1,
  usage: 2,
  notFound: 3,
  /** At least one record was left as it was. */
  refused: 4,
  notConfirmed: 5,
  unreadable: 6,
} as const;

/** Ends the command. Its message gives cause and remedy, and holds no password. */
export class Failure extends Error {
  constructor(
    readonly reason: Exclude<keyof typeof EXIT, 'done'>,
    message: string,
  ) {
    super(message);
  }
}

export function badUsage(message: string): never {
  throw new Failure('usage', message);
}

/** Quotes an argument for a message. It may be a URL in the wrong place. */
export function quote(typed: string): string {
  return `'${typed.replace(/:.*@/s, ':***@').replace(/(password=).*/is, '$1***')}'`;
}
