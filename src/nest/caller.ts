import type { IncomingHttpHeaders } from 'node:http';
import type { TLSSocket } from 'node:tls';
import { fingerprint } from '../core/format/fingerprint.js';
import { remembering, rememberingFilter } from './remembering.js';
import { digestOfUser, idFrom, idIn, scopeOf } from './user-id.js';

// Stored format: a change to what counts here refuses the retries of calls that are under way.

const TENANT =
  /(?:tenant|org|organi[sz]ation|workspace|account|issuer|realm|team|company)[-_]?(?:id|identifier|uuid|slug|code|key|number)?$|(?:tenant|org|organi[sz]ation|workspace|realm)[-_]?(?:name|domain|schema)$|(?:^|[-_]|active|current)(?:store|shop|project)[-_]?id$|^(?:iss|tid)$/i;
/** Fields in which libraries and apps keep more of the same. */
const NEST = /^(?:context|ctx|session|payload|membership|(?:app|public)_?metadata)$/i;
const IDENTITY =
  /^(?:current|authenticated|logged_?in|access|auth)?_?(?:user|auth|principal|identity|claims|jwt|token|api_?key|client|customer|merchant|member|admin|actor|guest|visitor|device|passport|profile|email|uid|sub)_?(?:id|name|info|payload|data)?$/i;
const CREDENTIAL_HEADER =
  /auth|token|secret|session|credential|jwt|user|principal|identity|client|customer|merchant|guest|device|email|password|consumer|visitor|member|cart|login|oidc|access-|init-data|\b(?:[us]id|app-id)\b|key(?:-id)?$/;
/** Headers that look like credentials, but change between two tries or describe the software. */
const OTHER_HEADER =
  /^(?:sec-|:)|user-agent|[cx]srf|captcha|turnstile|idempoten|routing|client-(?:ip|port|version|request-id|trace-id)/;
/** Analytics, load balancers and CSRF protection. */
const OTHER_COOKIE =
  /^(?:(?:_ga|_gid|_gat|_gac|_gcl|_fbp|_fbc|_pk|_dd|ajs|__cf)(?:_|$)|amp_(?:MKTG_)?[\da-f]{6}|mp_.*_mixpanel$|ph_.*_posthog$|cf_(?:clearance|chl)|_hj|_uet|_cl[cs]k$|__utm|__hs|hubspotutk$|_cfuvid$|__cflb$|AWS[AE]LB(?:TG)?(?:CORS)?$|AWSALBAPP|GCLB$|ARRAffinity|ApplicationGatewayAffinity|BIGipServer|INGRESSCOOKIE$|SERVERID$)|[cx]srf/i;

const MAX_DEPTH = 3;

const roleOf = remembering((field) => {
  if (TENANT.test(field)) return 'tenant';
  if (IDENTITY.test(field)) return 'identity';
  return NEST.test(field) ? 'nest' : 'none';
});
const withRoles = rememberingFilter((field) => roleOf(field) !== 'none');
const isCredential = remembering(
  (name) => CREDENTIAL_HEADER.test(name) && !OTHER_HEADER.test(name),
);

/** A header as the app has typed it, in the form under which Node holds it. */
export const headerName = remembering((typed) => typed.trim().toLowerCase());

export interface CallerSource {
  readonly user: unknown;
  readonly headers: IncomingHttpHeaders;
  /** Where guards and middleware leave what they learn: the request, or a context. */
  readonly holders: readonly object[];
}

export interface Caller {
  readonly scope: string;
  /** Tells apart callers who share a scope. Without one, the record is anyone's. */
  readonly digest?: string | undefined;
  /** What format 1 put into the fingerprint for the same purpose. */
  readonly credentials?: string | undefined;
  /** Only a session carries a sign-in over to the next request. */
  readonly hasSession?: boolean;
}

/** What platforms and session libraries leave on a request, often behind a getter. */
interface Attached {
  session?: unknown;
  sessionID?: unknown;
  auth?: unknown;
  res?: { locals?: unknown } | undefined;
  socket?: Partial<TLSSocket> | undefined;
}

function attachedTo(holders: readonly Attached[]): Attached {
  let session, sessionID, auth, res, socket;
  for (const holder of holders) {
    session ??= holder.session;
    sessionID ??= holder.sessionID;
    auth ??= holder.auth;
    res ??= holder.res;
    socket ??= holder.socket;
  }
  return { session, sessionID, auth, res, socket };
}

/** An object may hold a connection beside its data. Its text and numbers still tell it apart. */
function digestOfData(value: unknown): string {
  try {
    return fingerprint(value);
  } catch {
    return fingerprint(Object.values(value as object).filter((it) => it !== Object(it)));
  }
}

/** An ORM's entity has its fields as getters on its prototypes. */
function fieldsOf(entity: object | null): string[] {
  const prototype = entity && (Object.getPrototypeOf(entity) as object | null);
  return prototype ? [...Object.getOwnPropertyNames(entity), ...fieldsOf(prototype)] : [];
}

/** The id in each field that names a tenant or somebody, or the field's data if it has no id. */
function idsIn(holders: readonly unknown[], onlyTenants: boolean, depth = 0): string[] {
  const ids: string[] = [];
  for (const holder of holders) {
    if (typeof holder !== 'object' || holder === null) continue;
    for (const field of withRoles(depth > 0 ? fieldsOf(holder) : Object.keys(holder))) {
      const role = roleOf(field);
      const value: unknown = Reflect.get(holder, field);
      // Node calls a request's socket its client.
      if (value === undefined || value === (holder as { socket?: unknown }).socket) continue;
      if (role !== 'tenant' && depth < MAX_DEPTH) {
        ids.push(...idsIn([value], onlyTenants || role === 'identity', depth + 1));
      }
      if (role === 'nest' || (role === 'identity' && onlyTenants)) continue;
      const id = idIn(value)?.id ?? idFrom(value, digestOfData);
      if (id !== undefined) ids.push(JSON.stringify([field, id]));
    }
  }
  return ids;
}

/** The cookies that mark the caller: the session's alone, or else all that may be credentials. */
function cookiesOf(header: string, { session, sessionID }: Attached): string[] {
  const cookies = header.split(';').map((pair) => pair.trim());
  // As @fastify/session signs it, or as express-session holds it.
  const { encryptedSessionId, id } = Object(session) as Record<string, unknown>;
  const sent = encryptedSessionId ?? id ?? sessionID;
  const forms = typeof sent === 'string' && sent ? [sent, encodeURIComponent(sent)] : [];
  const presenting = cookies.filter((pair) => forms.some((form) => pair.includes(form)));
  if (presenting.length > 0) return presenting;
  return cookies.filter((pair) => pair && !OTHER_COOKIE.test(pair.split('=', 1)[0]!));
}

function credentialsOf({ user, headers }: CallerSource): string | undefined {
  // A guard that only sets `user = true` or an object without data names nobody.
  if (user && user !== true && (typeof user !== 'object' || Object.keys(user).length > 0)) {
    return digestOfUser(user);
  }
  const { authorization, 'x-api-key': apiKey } = headers;
  return (authorization ?? apiKey) === undefined ? undefined : fingerprint([authorization, apiKey]);
}

const distinct = (marks: string[]): string[] => Array.from(new Set(marks)).sort();

/** When in doubt a thing counts: a refusal is safe, and a replay to a stranger is not. */
export function defaultCaller(source: CallerSource, keyHeader: string): Caller {
  const { user, headers, holders } = source;
  const attached = attachedTo(holders);
  const { session, auth, res, socket } = attached;
  const hasSession = Boolean(session);
  const [scope, idField] = scopeOf(user, session) ?? [];
  const marks = idsIn([...holders, res?.locals, session && { session }], scope !== undefined);
  marks.push(...idsIn([(user || auth) && { user, auth }, headers], true));
  if (scope !== undefined)
    return { scope, hasSession, digest: fingerprint([idField, distinct(marks)]) };

  const credentials = credentialsOf(source);
  const certificate = socket?.getPeerX509Certificate?.()?.fingerprint256;
  if (credentials !== undefined) marks.push(credentials);
  if (certificate !== undefined) marks.push(certificate);
  if (headers.cookie) marks.push(...cookiesOf(headers.cookie, attached));
  for (const name in headers) {
    if (!isCredential(name) || name === headerName(keyHeader)) continue;
    marks.push(`${name}: ${String(headers[name])}`);
  }
  const digest = marks.length > 0 ? fingerprint(distinct(marks)) : undefined;
  return { scope: '', hasSession, credentials, digest };
}
