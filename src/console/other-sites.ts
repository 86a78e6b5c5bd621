import type { IncomingHttpHeaders } from 'node:http';
import { ORIGIN_COOKIE } from './protocol.js';

/**
 * Whether a browser sent this for a page of another origin. The app's CORS settings play no part,
 * since many apps allow every origin.
 */
export function isFromOtherSite(headers: IncomingHttpHeaders): boolean {
  const { origin, host, cookie = '', 'sec-fetch-site': site } = headers;
  if (site !== undefined) return site !== 'same-origin';
  // Browsers leave that header out over plain HTTP, but name the origin of every POST.
  if (origin === undefined || origin === `http://${host}` || origin === `https://${host}`) {
    return false;
  }
  // A proxy may have rewritten Host. Another site cannot write the cookie that our page has left.
  return !cookie.split(/;\s*/).includes(`${ORIGIN_COOKIE}=${encodeURIComponent(origin)}`);
}
