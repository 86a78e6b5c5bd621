import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import type { Http2ServerRequest, Http2Session } from 'node:http2';

/** Long enough for a busy client to send its next request, whose reply then tells it to leave. */
const LAST_KEEP_ALIVE_MS = 1000;

/**
 * A server that closes waits for its connections, and one that is kept busy never ends. Returns a
 * function after which each connection ends with the requests that it has. New ones are accepted.
 */
export function prepareToEndKeepAlive(server: Server): () => void {
  // An HTTP/2 server keeps no public list of its sessions.
  const sessions = new Set<Http2Session>();
  server.on('session', (session: Http2Session) => {
    sessions.add(session);
    session.once('close', () => sessions.delete(session));
  });

  return () => {
    server.keepAliveTimeout = LAST_KEEP_ALIVE_MS;
    for (const session of sessions) session.close();
    server.prependListener('request', endAfterReply);
  };
}

function endAfterReply(
  request: IncomingMessage | Http2ServerRequest,
  response: ServerResponse,
): void {
  if (request.httpVersionMajor === 2) (request as Http2ServerRequest).stream.session?.close();
  else response.shouldKeepAlive = false;
}
