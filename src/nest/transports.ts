import type { Method } from './guarded-handler.js';
import { graphqlTransport } from './graphql/graphql-transport.js';
import { httpTransport } from './http/http-transport.js';
import { messageTransport } from './messages/message-transport.js';
import type { Transport } from './transport.js';

const TRANSPORTS: readonly Transport[] = [httpTransport, graphqlTransport, messageTransport];

/** The transports for which the method is a handler. */
export function transportsOf(method: Method): Transport[] {
  return TRANSPORTS.filter((transport) => transport.serves(method));
}

/** Whether the method is a handler that `@Idempotent()` on its class covers. */
export function writes(method: Method): boolean {
  return transportsOf(method)[0]?.onlyReads(method) === false;
}
