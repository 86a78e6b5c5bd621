import { homedir } from 'node:os';
import { unescape } from 'node:querystring';
import { badUsage } from '../failure.js';

// The URL itself is left out: nothing tells which part of a malformed one is the password.
const MALFORMED =
  'The URL is malformed. Write it as redis://user:password@host:6379/0, postgres://user:password@host:5432/database (mysql:// and mongodb:// alike) or sqlite:path/to/app.db. In a password or a query, write / ? # @ % as %2F %3F %23 %40 %25.';

/** A query is a driver's settings, as in Prisma's `file:./dev.db?connection_limit=1`. */
const FILE_URL = /^(?:sqlite3?|file):(?:\/\/(?:localhost(?=\/))?)?(.*?)(?:\?\w+=.*)?$/s;
/** The members of a replica set, with commas between them. */
const MONGODB_HOSTS = /(?<=^mongodb:\/\/(?:[^/?#]*@)?)[^/?#@]+(?=[/?#]|$)/;
const SECRET_PARAMETER = /password|authMechanismProperties/i;

function decoded(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    return badUsage(MALFORMED);
  }
}

function fileIn(url: string): string | undefined {
  const path = FILE_URL.exec(url)?.[1]?.trim();
  if (path === undefined) return undefined;
  if (path === '') badUsage('The URL names no file. Write it as sqlite:path/to/app.db.');
  // No shell expands a ~ that follows the scheme. A Windows drive comes after a slash.
  return unescape(path)
    .replace(/^~(?=\/)/, homedir)
    .replace(/^\/(?=[a-z]:[\\/])/i, '');
}

function parse(url: string): URL {
  // A URL for a socket has a user and no host, which the standard does not allow.
  const standard = url.replace('@/', '@localhost/');
  if (!/^[\w+]+:\/\//.test(standard) || !URL.canParse(standard)) badUsage(MALFORMED);
  const parts = new URL(standard);
  // After an unescaped / ? or #, the parser takes a password for the port, the path or the query.
  const isSplit = (parts.pathname + parts.search + parts.hash).includes('@');
  return isSplit ? badUsage(MALFORMED) : parts;
}

export class StoreUrl {
  /** For drivers only. */
  readonly text: string;
  /** Has the first of several hosts. For a file it has only the scheme, which is `sqlite`. */
  readonly parts: URL;
  readonly username: string;
  readonly password: string;
  /** The path in a `sqlite:` or `file:` URL. */
  readonly file: string | undefined;
  private readonly hosts: string;

  constructor(typed: string) {
    this.text = typed
      .trim()
      // `docker run --env-file` leaves the quotes around a value.
      .replace(/^(["'])(.*)\1$/, '$2')
      .replace(/^[\w+]+:/, (scheme) => scheme.toLowerCase());
    this.file = fileIn(this.text);
    const url = this.file === undefined ? this.text : 'sqlite://';
    const hosts = MONGODB_HOSTS.exec(url)?.[0].split(',') ?? [''];
    const each = hosts.map((host) => parse(url.replace(MONGODB_HOSTS, () => host)));
    this.parts = each[0]!;
    this.hosts = each.map(({ host }) => host).join(',');
    const { username, password, searchParams } = this.parts;
    this.username = decoded(username);
    this.password = decoded(password) || (searchParams.get('password') ?? '');
  }

  get scheme(): string {
    return this.parts.protocol.slice(0, -1);
  }

  /** Without the user, the password and the query. */
  get shown(): string {
    if (this.file !== undefined) return `sqlite:${this.file}`;
    const { pathname, searchParams } = this.parts;
    return `${this.scheme}://${searchParams.get('host') ?? this.hosts}${pathname}`;
  }

  /** For a driver's or a server's own words. */
  hidePassword(message: string): string {
    const inQuery = Array.from(this.parts.searchParams)
      .filter(([name]) => SECRET_PARAMETER.test(name))
      .map(([, value]) => value);
    const spellings = [this.parts.password, this.password, ...inQuery].filter(Boolean);
    // Redis and MongoDB repeat a command that they refuse, which may hold a password or a result.
    const brief = message
      .replace(/(, with args beginning with| to execute command \{).*/s, '')
      .replaceAll(this.text, () => this.shown);
    return spellings.reduce((text, secret) => text.replaceAll(secret, '***'), brief);
  }
}
