export interface Option {
  /** What the help calls its value. A switch has none. */
  readonly value?: string;
  readonly help: string;
  readonly repeats?: true;
  /** Without this, an empty value is refused, since it usually comes from an unset shell variable. */
  readonly mayBeEmpty?: true;
  /** The environment variable that stands in for it. */
  readonly variable?: string;
}

const TABLE = {
  url: {
    value: 'URL',
    help: 'the store: redis://, postgres://, mysql://, mongodb:// or sqlite:',
    variable: 'IDEMPOTENCY_URL',
  },
  prefix: {
    value: 'TEXT',
    help: 'the keyPrefix on Redis; default idempotency:',
    variable: 'IDEMPOTENCY_PREFIX',
    mayBeEmpty: true,
  },
  schema: { value: 'NAME', help: 'on PostgreSQL; default public', variable: 'IDEMPOTENCY_SCHEMA' },
  table: {
    value: 'NAME',
    help: 'on PostgreSQL, MySQL and SQLite; default idempotency_keys',
    variable: 'IDEMPOTENCY_TABLE',
  },
  collection: {
    value: 'NAME',
    help: 'on MongoDB; default idempotency_keys',
    variable: 'IDEMPOTENCY_COLLECTION',
  },
  timeout: { value: 'TIME', help: 'the longest wait for the store; default 5s' },
  json: { help: 'print one JSON object a line' },
  help: { help: 'print this help' },

  key: { value: 'KEY', help: "the client's idempotency key" },
  scope: {
    value: 'SCOPE',
    help: "whose key it is: the user's id, '' for nobody's, or a service call's scope",
    mayBeEmpty: true,
  },
  kind: { value: 'KIND', help: 'http, service, graphql or message; the first two are tried' },
  operation: { value: 'NAME', help: "a GraphQL field's name or a message's pattern" },
  handler: { value: 'NAME', help: "only records of this handler, such as 'POST /orders/:id/pay'" },
  'older-than': { value: 'TIME', help: 'only records of at least this age: 90s, 15m, 2h, 1d' },
  'waits-for': { value: 'WHO', help: 'only records that wait for operator, recovery or retry' },
  all: { help: 'every record that list gives' },
  limit: { value: 'N', help: 'stop after this many records' },
  derive: { value: 'LABEL', help: 'also give attempt.deriveKey(LABEL); repeatable', repeats: true },

  status: { value: 'CODE', help: "the reply's HTTP status, or a step's 4xx" },
  body: { value: 'JSON', help: 'its body; @FILE reads a file, and @- standard input' },
  header: {
    value: 'HEADER',
    help: "'Name: value'; repeatable. With a Content-Type, the body need not be JSON",
    repeats: true,
  },
  value: { value: 'JSON', help: 'the result of a step, or of a call that is not HTTP; or @FILE' },
  step: { value: 'NAME', help: 'settle only this step' },
  erase: { help: 'keep only that the key was used, so that retries get a 410' },
  revision: { value: 'TEXT', help: 'change the record only if it still has this revision' },
  replace: { help: 'with --yes, also change what is already settled' },
  unreadable: { help: 'also change a record that cannot be read' },
  yes: { help: 'do not ask' },

  sql: { help: 'print the SQL and change nothing' },
  port: { value: 'PORT', help: 'default: a free one' },
} satisfies Record<string, Option>;

export type OptionName = keyof typeof TABLE;
export const OPTIONS: Readonly<Record<OptionName, Option>> = TABLE;

/** The options that say where in a server the records are. */
export const LOCATION_OPTIONS = ['prefix', 'schema', 'table', 'collection'] as const;
export type LocationOption = (typeof LOCATION_OPTIONS)[number];
/** Every subcommand takes these. */
export const COMMON = ['url', ...LOCATION_OPTIONS, 'timeout', 'json', 'help'] as const;
