import { MetadataScanner } from '@nestjs/core';
import type { Method } from './guarded-handler.js';
import { graphqlTransport } from './transports/graphql/graphql-transport.js';
import { httpTransport } from './transports/http/http-transport.js';
import { messageTransport } from './transports/messages/message-transport.js';
import type { Transport } from './transports/transport.js';

/** Metadata on a class: the options of each `@Idempotent()` on its base classes and on itself. */
export const CLASS_OPTIONS = Symbol('idempotent class');

const TRANSPORTS: readonly Transport[] = [httpTransport, graphqlTransport, messageTransport];

/** The transports for which the method is a handler. */
export function transportsOf(method: Method): Transport[] {
  return TRANSPORTS.filter((transport) => transport.serves(method));
}

/** Whether the method is a handler that `@Idempotent()` on its class covers. */
export function writes(method: Method): boolean {
  return transportsOf(method)[0]?.onlyReads(method) === false;
}

export function methodsOf(prototype: object): [string, Method][] {
  const names = new MetadataScanner().getAllMethodNames(prototype);
  return names.map((name) => [name, (prototype as Record<string, Method>)[name]!]);
}
