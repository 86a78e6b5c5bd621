import { hash, randomBytes, timingSafeEqual } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import { messageOf } from '../core/events.js';
import type { Operator } from '../core/operator/operator.js';
import { handle, refusal, type Reply } from './handler.js';

export interface StandaloneOptions {
  /** 0 picks a free one. */
  port: number;
  /** Gets a line for each change. Default: standard error. */
  log?: (line: string) => void;
}

/** Stops DNS rebinding, which comes with another Host. Any port passes, for a tunnel's sake. */
const LOOPBACK_HOST = /^(127\.0\.0\.1|localhost|\[::1\])(:\d+)?$/;

function hasToken(url: string, token: string): boolean {
  const given = /^\/([\w-]+)\/?(\?|$)/.exec(url)?.[1] ?? '';
  return timingSafeEqual(hash('sha256', given, 'buffer'), hash('sha256', token, 'buffer'));
}

/** Serves the console on loopback. The token in `url` keeps the machine's other users out. */
export async function serveConsole(
  operator: Operator,
  { port, log = console.error }: StandaloneOptions,
): Promise<{ url: string; close(): Promise<void> }> {
  const token = randomBytes(24).toString('base64url');

  async function answer(request: IncomingMessage): Promise<Reply> {
    if (!LOOPBACK_HOST.test(request.headers.host ?? '')) {
      return refusal(403, 'The console answers only as 127.0.0.1 or localhost.');
    }
    if (!hasToken(request.url ?? '', token)) {
      return refusal(403, 'Open the whole address that the command printed.');
    }
    return handle({ operator, isInApp: false, log }, request);
  }

  const underWay = new Set<Promise<unknown>>();
  const server = createServer((request, response) => {
    const answered = answer(request)
      .catch((error: unknown) => refusal(500, messageOf(error)))
      .then(({ status, headers, body }) => response.writeHead(status, headers).end(body))
      .finally(() => underWay.delete(answered));
    underWay.add(answered);
  });
  await once(server.listen(port, '127.0.0.1'), 'listening');

  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/${token}/`,
    async close() {
      const closed = new Promise((resolve) => server.close(resolve));
      server.closeAllConnections();
      // A change that has begun must end, and be logged, before the store's connection closes.
      await Promise.all([closed, ...underWay]);
    },
  };
}
