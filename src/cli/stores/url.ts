import { badUsage } from '../failure.js';

// The URL itself is left out: nothing tells which part of a malformed one is the password.
const MALFORMED =
  'The URL is malformed. Write it as redis://user:password@host:6379/0 or postgres://user:password@host:5432/database. In a password or a query, write / ? # @ % as %2F %3F %23 %40 %25.';

function decoded(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    return badUsage(MALFORMED);
  }
}

export class StoreUrl {
  /** For drivers only. */
  readonly text: string;
  readonly parts: URL;
  readonly username: string;
  readonly password: string;

  constructor(typed: string) {
    // `docker run --env-file` leaves the quotes around a value.
    this.text = typed.trim().replace(/^(["'])(.*)\1$/, '$2');
    // A URL for a socket has a user and no host, which the standard does not allow.
    const standard = this.text.replace('@/', '@localhost/');
    if (!/^[\w+]+:\/\//.test(standard) || !URL.canParse(standard)) badUsage(MALFORMED);
    this.parts = new URL(standard);
    const { username, password, pathname, search, searchParams, hash } = this.parts;
    // After an unescaped / ? or #, the parser takes a password for the port, the path or the query.
    const isSplit = (pathname + search + hash).includes('@');
    if (isSplit) badUsage(MALFORMED);
    this.username = decoded(username);
    this.password = decoded(password) || (searchParams.get('password') ?? '');
  }

  get scheme(): string {
    return this.parts.protocol.slice(0, -1);
  }

  /** Without the user, the password and the query. */
  get shown(): string {
    const { host, pathname, searchParams } = this.parts;
    return `${this.scheme}://${searchParams.get('host') ?? host}${pathname}`;
  }

  /** For a driver's or a server's own words. */
  hidePassword(message: string): string {
    const spellings = [this.parts.password, this.password].filter(Boolean);
    // Redis repeats the start of a command that it does not know, which may be a part of a password.
    const brief = message.replace(/, with args beginning with.*/s, '');
    return spellings.reduce((text, secret) => text.replaceAll(secret, '***'), brief);
  }
}
