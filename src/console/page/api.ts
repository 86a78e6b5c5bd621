import { ORIGIN_COOKIE, type Calls } from '../protocol.js';

type Answer<Name extends keyof Calls> = Awaited<ReturnType<Calls[Name]>>;

/** For a reply that the app's guard, its body parser or a proxy gave in the console's place. */
function problemOf({ status, type, ok }: Response): string {
  if (status === 401 || status === 403 || type === 'opaqueredirect' || ok) {
    return 'The app did not let this request through. Sign in again, then reload the page.';
  }
  if (status === 413) return "The change is larger than the app's limit on request bodies.";
  return `The server answered with status ${status}.`;
}

export async function ask<Name extends keyof Calls>(
  name: Name,
  input: Parameters<Calls[Name]>[0],
): Promise<Answer<Name>> {
  const { origin, pathname } = location;
  document.cookie = `${ORIGIN_COOKIE}=${encodeURIComponent(origin)}; Path=${pathname}; SameSite=Strict`;
  // With the origin, since fetch refuses an address that has inherited a user name and password.
  const response = await fetch(origin + pathname, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify({ name, input }),
    redirect: 'manual',
  }).catch(() => {
    throw new Error('The server does not answer.');
  });
  const body: unknown = await response.json().catch(() => undefined);
  const { answer, problem } = Object(body) as { answer?: Answer<Name>; problem?: string };
  if (response.ok && answer !== undefined) return answer;
  throw new Error(problem ?? problemOf(response));
}
