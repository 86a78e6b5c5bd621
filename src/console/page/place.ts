// Where the operator is. It lives in the address's fragment, so that it can be shared and reloaded.
import type { RecordFilter } from '../../core/operator/listing.js';

export type Place = Partial<Record<string, string>>;

export function here(): Place {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

export function linkTo(place: Place): string {
  const given = Object.entries(place).filter((entry): entry is [string, string] => !!entry[1]);
  return `#${new URLSearchParams(given).toString()}`;
}

export function go(place: Place): void {
  const link = linkTo(place);
  // A second search for the same key must look again.
  if (location.hash === link) dispatchEvent(new HashChangeEvent('hashchange'));
  else location.hash = link;
}

export function filterAt({ handler, waitsFor, olderThanMs }: Place): RecordFilter {
  return {
    handler: handler || undefined,
    waitsFor: (waitsFor || undefined) as RecordFilter['waitsFor'],
    olderThanMs: olderThanMs ? Number(olderThanMs) : undefined,
  };
}
