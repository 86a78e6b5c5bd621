import type { IncomingMessage } from 'node:http';
import { sentenceOf } from '../core/operator/resolution.js';
import { loadAssets } from './assets.js';
import { jsonOf } from './body.js';
import { callsOf, type Setting } from './calls.js';
import { DOCUMENT } from './document.js';
import { isFromOtherSite } from './other-sites.js';
import type { Calls } from './protocol.js';

export interface Reply {
  readonly status: number;
  readonly headers: Readonly<Record<string, string>>;
  readonly body: string;
}

const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "connect-src 'self'",
  'img-src data:',
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  // The browser then refuses to make markup of any text.
  "require-trusted-types-for 'script'",
].join('; ');

const HEADERS = {
  'content-security-policy': POLICY,
  'cache-control': 'no-store',
  'cross-origin-opener-policy': 'same-origin',
  'cross-origin-resource-policy': 'same-origin',
  'referrer-policy': 'same-origin',
  'x-content-type-options': 'nosniff',
  'x-frame-options': 'DENY',
};

function reply(status: number, type: string, body: string): Reply {
  return { status, headers: { ...HEADERS, 'content-type': `${type}; charset=utf-8` }, body };
}

export function refusal(status: number, problem: string): Reply {
  return reply(status, 'application/json', JSON.stringify({ problem }));
}

async function page(url: string): Promise<Reply> {
  const asset = new URLSearchParams(url.split('?')[1]).get('asset');
  if (asset === 'script') return reply(200, 'text/javascript', (await loadAssets()).script);
  if (asset === 'style') return reply(200, 'text/css', (await loadAssets()).style);
  return reply(200, 'text/html', DOCUMENT);
}

async function call(setting: Setting, message: unknown): Promise<Reply> {
  const calls = callsOf(setting);
  const { name, input } = Object(message) as { name: keyof Calls; input: never };
  if (!Object.hasOwn(calls, name)) return refusal(400, 'No such call. Reload the page.');
  return reply(200, 'application/json', JSON.stringify({ answer: await calls[name](input) }));
}

/**
 * The whole console, at one address: GET gives the page, which holds no data, and the page POSTs
 * its calls. Whoever mounts it decides who gets here. `parsed` is the body, if that has been read.
 */
export async function handle(
  setting: Setting,
  request: IncomingMessage,
  parsed?: unknown,
): Promise<Reply> {
  const { method, url = '', headers } = request;
  if (method === 'GET' || method === 'HEAD') return page(url);
  if (method !== 'POST') return refusal(405, 'The console takes GET and POST.');
  if (isFromOtherSite(headers)) return refusal(403, 'The console takes no call from another site.');
  // No form can send this type.
  if (!/^application\/json\s*(;|$)/.test(headers['content-type'] ?? '')) {
    return refusal(415, 'A call must be sent as application/json.');
  }
  try {
    return await call(setting, await jsonOf(request, parsed));
  } catch (error) {
    return error instanceof TypeError
      ? refusal(400, sentenceOf(error))
      : refusal(503, `The store cannot be read: ${sentenceOf(error)}`);
  }
}
