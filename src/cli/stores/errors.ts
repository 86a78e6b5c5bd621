import { messageOf } from '../../core/events.js';
import type { StoreUrl } from './url.js';

/** By the error's code and message. The first that matches counts. */
const REMEDIES: readonly [RegExp, string][] = [
  [/ECONNREFUSED/, 'Nothing listens there. Check the host and the port, and that the store is up.'],
  [/ENOTFOUND|EAI_AGAIN/, "Check the host's name, and that this machine is in its network."],
  [/connect ENOENT/, "Check the socket's path in the URL, and that the store is up."],
  [
    /^PUBLIC_KEY_RETRIEVAL/,
    'Check the password. If it is right, add ?ssl=true to the URL or, on a network that you trust, ?allowPublicKeyRetrieval=true.',
  ],
  [
    /^18 /,
    'Check the user and the password in the URL. For a user of another database, add ?authSource=admin or its name.',
  ],
  [
    /WRONGPASS|NOAUTH|^28|password|requires authentication/i,
    'Check the user and the password in the URL.',
  ],
  [
    /^(ER_DBACCESS|13 )/,
    "Check the database at the end of the URL's path, and the user's rights on it.",
  ],
  [
    /NOPERM|user executing the script|ACL failure|^42501|^ER_\w+ACCESS_DENIED/,
    "Use the app's user, or one with the same rights.",
  ],
  [/READONLY|^25006/, 'Use the URL of the primary server.'],
  [/^3D000|^ER_BAD_DB|DB index/, "Check the database at the end of the URL's path."],
  [
    /CERT|certificate/,
    'Use the host name that the certificate has. For a private CA, set NODE_EXTRA_CA_CERTS to its file.',
  ],
  [/option table/, 'Here that is --table.'],
  [/another collection/, 'Here that is --collection.'],
  [
    /connection string|URI |SSL profile|option \S+ (is|are) not supported/i,
    "Check the URL's form and its query. In a password, write / ? # @ : % as %2F %3F %23 %40 %3A %25.",
  ],
  [
    /Server selection timed out/,
    'Check the hosts and replicaSet in the URL, and that the set has a primary. Through a tunnel, add ?directConnection=true.',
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
