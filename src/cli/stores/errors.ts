import { messageOf } from '../../core/events.js';
import type { StoreUrl } from './url.js';

/** By the error's code and message. The first that matches counts. */
const REMEDIES: readonly [RegExp, string][] = [
  [/ECONNREFUSED/, 'Nothing listens there. Check the host and the port, and that the store is up.'],
  [/ENOTFOUND|EAI_AGAIN/, "Check the host's name, and that this machine is in its network."],
  [/WRONGPASS|NOAUTH|^28|password/i, 'Check the user and the password in the URL.'],
  [
    /NOPERM|user executing the script|ACL failure|^42501/,
    "Use the app's user, or one with the same rights.",
  ],
  [/READONLY|^25006/, 'Use the URL of the primary server.'],
  [/^3D000|DB index/, "Check the database at the end of the URL's path."],
  [
    /CERT|certificate/,
    'Use the host name that the certificate has. For a private CA, set NODE_EXTRA_CA_CERTS to its file.',
  ],
  [
    /did not answer|time(d )?out|was busy/i,
    'Check that the store is up and in reach, and whether it expects TLS. If it is only slow, raise --timeout.',
  ],
];
const ANY_OTHER = 'Check that the store is up, that the URL names it, and whether it expects TLS.';

export function explainStoreError(url: StoreUrl, error: unknown): string {
  const { code = '' } = Object(error) as { code?: string };
  const message = messageOf(error);
  const [, remedy = ANY_OTHER] = REMEDIES.find(([sign]) => sign.test(`${code} ${message}`)) ?? [];
  const cause = url.hidePassword(message).trim().replace(/\.$/, '');
  const problem = `Could not use ${url.shown}: ${cause}.`;
  // These remedies are for a server, and a file's errors bring their own.
  return url.scheme === 'sqlite' ? problem : `${problem} ${remedy}`;
}
