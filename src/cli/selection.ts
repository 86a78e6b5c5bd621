import type { RecordFilter } from '../core/operator/listing.js';
import type { Operator } from '../core/operator/operator.js';
import type { RecordRef } from '../core/operator/record-ref.js';
import type { Arguments } from './arguments.js';
import { badUsage } from './failure.js';
import type { Session } from './session.js';
import { records } from './text.js';

export const FILTERS = ['handler', 'older-than', 'waits-for'] as const;
export const BY_KEY = ['key', 'scope', 'kind', 'operation'] as const;

export function filterFrom(args: Arguments): RecordFilter {
  return {
    handler: args.text('handler')?.trim(),
    olderThanMs: args.durationMs('older-than', 0, 36_500),
    waitsFor: args.choice('waits-for', 'operator', 'recovery', 'retry'),
  };
}

/** The one record that a key and `--scope` name, if there is a scope. */
export function refFrom(args: Arguments, key: string): RecordRef | undefined {
  const scope = args.text('scope');
  const kind = args.choice('kind', 'http', 'service', 'graphql', 'message');
  const operation = args.text('operation');
  if (scope === undefined) {
    if (kind ?? operation) badUsage("--kind and --operation need --scope, which may be ''.");
    return undefined;
  }
  if ((kind === 'graphql' || kind === 'message') !== (operation !== undefined)) {
    badUsage('--operation and --kind graphql or --kind message go together.');
  }
  return { kind, operation, scope, key };
}

/** Says why a filter gave nothing, which may be a slip in its handler. */
export async function explainNoMatch(operator: Operator, session: Session): Promise<string> {
  const { unknown, handlers } = await operator.stats();
  if (unknown === 0) {
    await session.checkEmptiness();
    return `No unknown records in ${session.place}.`;
  }
  const names = handlers.slice(0, 10).map(({ handler }) => `'${handler}'`);
  return `No record matches. Without a filter, list gives ${records(unknown)}, of ${names.join(', ')}.`;
}
