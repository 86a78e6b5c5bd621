import { describe, expect, test } from '@jest/globals';
import { IdempotencyCallerMismatchException } from 'nestjs-idempotency-keys';
import { notingFilter } from '../support/app-enhancers.js';
import type { Sent } from '../support/client.js';
import { pausedWork } from '../support/latch.js';
import type { OpenShop, ShopSetup } from '../support/shop.js';
import { failing } from './outcomes.js';
import { guarding, listed } from './placements.js';

/** The headers that a caller sends, and the fields that authentication puts on the request. */
type Caller = { headers?: Record<string, string>; [field: string]: unknown };

const header = (name: string) => (value: string) => ({ headers: { [name]: value } });
const cookie = header('cookie');
const member = (fields: object) => ({ user: { id: 1, ...fields } });
const memberAt = (fields: Caller) => ({ user: { id: 1 }, ...fields });

const TENANT_FIELDS = [
  'orgId',
  'org_id',
  'organizationId',
  'organisationId',
  'tenant_id',
  'workspaceId',
  'accountId',
  'tenantName',
  'accountNumber',
  'storeId',
  'iss',
];
const TENANT_HEADERS = [
  'X-Tenant-Id',
  'X-Tenant-Name',
  'X-Tenant-Identifier',
  'X-Organization-Id',
  'X-Org-Name',
  'X-Workspace',
  'X-Account',
  'X-Project-Id',
];
const CREDENTIAL_HEADERS = [
  'Authorization',
  'X-API-Key',
  'Api-Key',
  'X-Auth-Token',
  'X-Access-Token',
  'Private-Token',
  'X-Session-Id',
  'X-User-Id',
  'X-Client-Id',
  'X-Forwarded-User',
  'Cf-Access-Jwt-Assertion',
  'X-Consumer-Id',
  'X-Uid',
  'X-Sid',
  'X-App-Id',
  'X-Access-Code',
  'X-Amzn-Oidc-Data',
  'X-Telegram-Init-Data',
  'X-Visitor-Id',
  'X-Cart-Id',
];

type Difference = [name: string, callerNamed: (name: string) => Caller];

/** Each makes callers who differ in that one thing. */
const DIFFERENCES: Difference[] = [
  ['a session cookie', (name) => cookie(`connect.sid=${name}`)],
  ['a cookie of an unusual name', (name) => cookie(`_ga=1; basket=${name}; AWSALB=1`)],
  ['a cookie whose name only begins like that of analytics', (name) => cookie(`_gateway=${name}`)],
  [
    'a cookie beside one API key',
    (name) => ({ headers: { 'x-api-key': 'k', cookie: `s=${name}` } }),
  ],
  ...['mp_session', 'ph_session', 'cf_session'].map((name): Difference => [
    `the cookie ${name}`,
    (id) => cookie(`${name}=${id}`),
  ]),
  ['request.context.user', (id) => ({ context: { user: { id } } })],
  ['session.user.id', (id) => ({ session: { user: { id } } })],
  ['session.passport.user', (user) => ({ session: { passport: { user } } })],
  ['session.accountId', (accountId) => ({ session: { accountId } })],
  ['request.auth.sub', (sub) => ({ auth: { sub } })],
  ['request.auth.payload.sub', (sub) => ({ auth: { payload: { sub } } })],
  ['request.account.id', (id) => ({ account: { id } })],
  ['the address of a user without an id', (email) => ({ user: { email } })],
  ...CREDENTIAL_HEADERS.map((name): Difference => [name, header(name)]),
  [
    'X-Account beside one bearer token',
    (name) => ({ headers: { authorization: 'Bearer platform', 'x-account': name } }),
  ],
  ...TENANT_FIELDS.map((field): Difference => [
    `user.${field} of one user id`,
    (id) => member({ [field]: id }),
  ]),
  ['user.organization.id of one user id', (id) => member({ organization: { id } })],
  ['user.tenant of one user id', (tenant) => member({ tenant })],
  ['request.tenantId of one user id', (tenantId) => memberAt({ tenantId })],
  ['request.workspace.id of one user id', (id) => memberAt({ workspace: { id } })],
  ['request.tenantSchema of one user id', (tenantSchema) => memberAt({ tenantSchema })],
  [
    'user.app_metadata.tenant_id of one user id',
    (id) => member({ app_metadata: { tenant_id: id } }),
  ],
  ['user.membership.orgId of one user id', (orgId) => member({ membership: { orgId } })],
  [
    'request.member.organizationId of one user id',
    (id) => memberAt({ member: { organizationId: id } }),
  ],
  ['request.context.tenantId of one user id', (tenantId) => memberAt({ context: { tenantId } })],
  [
    'request.auth.payload.org_id of one user id',
    (id) => memberAt({ auth: { payload: { org_id: id } } }),
  ],
  [
    'session.session.activeOrganizationId of one user id',
    (id) => memberAt({ session: { session: { activeOrganizationId: id } } }),
  ],
  [
    'session.user.orgId beside one session.userId',
    (orgId) => ({ session: { userId: 1, user: { orgId } } }),
  ],
  ...TENANT_HEADERS.map((name): Difference => [
    `${name} of one user id`,
    (id) => memberAt(header(name)(id)),
  ]),
];

const STRANGERS: [string, Caller, Caller][] = [
  ...DIFFERENCES.map(([name, named]): [string, Caller, Caller] => [
    name,
    named('ann'),
    named('bob'),
  ]),
  ['user.id and session.userId', { user: { id: 1 } }, { session: { userId: 1 } }],
  ['user.id and user.sub', { user: { id: 1 } }, { user: { sub: '1' } }],
  ['having a cookie at all', cookie('sid=ann'), {}],
  ['having an organisation at all', member({ orgId: 'a' }), member({})],
  ['the header that carries one value', header('x-user-id')('1'), header('x-client-id')('1')],
];

/** Each makes the first and the second request of one caller. */
const CHANGES: Difference[] = [
  [
    "a user's token and balance",
    (n) => ({ ...member({ balance: n }), ...header('authorization')(`Bearer ${n}`) }),
  ],
  [
    "the times and id of a user's JWT",
    (n) => ({ user: { sub: 'ann', iss: 'shop', iat: n, exp: n, jti: n } }),
  ],
  ["the name of a user's company", (companyName) => member({ companyName })],
  [
    "a user's request id and count of retries",
    (n) => memberAt({ headers: { 'x-request-id': n, 'x-retry-count': n } }),
  ],
  ["a user's cookies", (n) => memberAt(cookie(`sid=${n}; theme=${n}`))],
  [
    "the details of a user's account and organisation",
    (n) => member({ accountBalance: n, account: { id: 7, balance: n }, org: { id: 3, seats: n } }),
  ],
  ["the details of a user's tenant", (n) => memberAt({ tenant: { id: 3, usage: n } })],
  ['the cart in the session of a user', (n) => ({ session: { userId: 1, cart: [n] } })],
  [
    "a guest's analytics cookies",
    (n) => cookie(`_ga=${n}; sid=ann; _ga_X1Y2Z3=${n}; _gid=${n}; _fbp=${n}; mp_x_mixpanel=${n}`),
  ],
  [
    "a guest's load-balancer cookies",
    (n) => cookie(`AWSALB=${n}; AWSALBCORS=${n}; sid=ann; __cf_bm=${n}`),
  ],
  [
    "a guest's CSRF cookies and header",
    (n) => ({
      headers: {
        cookie: `XSRF-TOKEN=${n}; _csrf=${n}; csrftoken=${n}; sid=ann`,
        'x-xsrf-token': n,
        'x-csrf-token': n,
      },
    }),
  ],
  ["the order of a guest's cookies", (n) => cookie(n === '1' ? 'a=1; b=2' : 'b=2; a=1')],
  [
    'the request id, count of retries, trace, browser and address beside one token',
    (n) => ({
      headers: {
        'x-auth-token': 'ann',
        'x-request-id': n,
        'x-retry-count': n,
        'x-amzn-trace-id': n,
        traceparent: n,
        'user-agent': n,
        'x-forwarded-for': `192.0.2.${n}`,
      },
    }),
  ],
];

export function callerCases(open: OpenShop) {
  async function openToCallers(setup: ShopSetup = {}) {
    const authenticate = (request) => Object.assign(request, JSON.parse(request.headers['x-as']));
    const shop = await open({ ...setup, outer: [guarding(authenticate)] });
    const payAs = ({ headers, ...fields }: Caller, sent?: Sent) =>
      shop.pay({ ...sent, headers: { ...headers, 'x-as': JSON.stringify(fields) } });
    return Object.assign(shop, { payAs });
  }

  /** One shop serves all rows, each under a key of its own, so that every backend stays quick. */
  test('callers who differ in any one thing never get the reply of the other', async () => {
    const shop = await openToCallers();
    const [got, expected] = [{}, {}];
    for (const [index, [name, first, second]] of STRANGERS.entries()) {
      const sent = { key: `k${index}` };
      await shop.payAs(first, sent);
      const [stranger, retry] = [await shop.payAs(second, sent), await shop.payAs(first, sent)];
      got[name] = `${stranger.code ?? stranger.status}, then replayed: ${retry.replayed}`;
      expected[name] = 'CALLER_MISMATCH, then replayed: true';
    }
    expect(got).toEqual(expected);
    expect(shop.runs).toBe(STRANGERS.length);
  });

  test('what changes between the retries of one caller does not make them another', async () => {
    const shop = await openToCallers();
    const [got, expected] = [{}, {}];
    for (const [index, [name, callerAt]] of CHANGES.entries()) {
      const sent = { key: `k${index}` };
      await shop.payAs(callerAt('1'), sent);
      const retry = await shop.payAs(callerAt('2'), sent);
      got[name] = retry.replayed ? 'replayed' : (retry.code ?? retry.status);
      expected[name] = 'replayed';
    }
    expect(got).toEqual(expected);
  });

  test('a tenant that middleware sets counts too', async () => {
    const tenants = ['a', 'b', 'a'];
    const shop = await openToCallers({
      configure: (app) =>
        app.use((request, _response, next) => ((request.tenantId = tenants.shift()), next())),
    });
    const pay = () => shop.payAs(member({}));
    expect([await pay(), await pay(), await pay()]).toMatchObject([
      { status: 200 },
      { code: 'CALLER_MISMATCH' },
      { replayed: true },
    ]);
  });

  describe('another caller', () => {
    const [ann, bob] = [cookie('sid=ann'), cookie('sid=bob')];

    test('gets a 422 that names the scope option and advises no new key', async () => {
      const { caught, configure } = notingFilter();
      const shop = await openToCallers({ configure });
      await shop.payAs(ann);
      const events: string[] = [];
      shop.service.on('*', ({ type }) => events.push(type));
      const { status, json, text } = await shop.payAs(bob);
      expect([status, json.code]).toEqual([422, 'IDEMPOTENCY_CALLER_MISMATCH']);
      expect(json.message).toContain('scope');
      expect(json.message).not.toMatch(/(use|send|try|with) (a new|a fresh|another) key/i);
      expect(text).not.toContain('sid=ann');
      expect(caught).toEqual([expect.any(IdempotencyCallerMismatchException)]);
      expect(events).toEqual(['mismatch']);
    });

    test('is told so whatever the payload, and the first caller only of the payload', async () => {
      const shop = await openToCallers();
      await shop.payAs(ann);
      const sent = { body: { amount: 99 } };
      expect([await shop.payAs(bob, sent), await shop.payAs(ann, sent)]).toMatchObject([
        { code: 'CALLER_MISMATCH' },
        { code: 'PAYLOAD_MISMATCH' },
      ]);
    });

    test('is refused also where the payload is not compared', async () => {
      const shop = await openToCallers({ route: { payload: () => null } });
      await shop.payAs(ann);
      expect((await shop.payAs(bob)).code).toBe('CALLER_MISMATCH');
    });

    test('does not wait for the reply of running work', async () => {
      const work = pausedWork();
      const shop = await openToCallers({ route: { waitMs: 1000 }, handler: work.run });
      const first = shop.payAs(ann);
      await work.started;
      expect((await shop.payAs(bob)).code).toBe('CALLER_MISMATCH');
      work.end();
      await first;
    });

    test("neither takes an unknown record over nor gets an operator's reply", async () => {
      const shop = await openToCallers({
        route: { onUnknown: 'rerun' },
        handler: failing(new Error()),
      });
      await shop.payAs(ann);
      expect((await shop.payAs(bob)).code).toBe('CALLER_MISMATCH');
      await shop.service.resolve((await listed(shop))[0], { status: 201, body: 'paid' });
      expect([await shop.payAs(bob), await shop.payAs(ann), shop.runs]).toMatchObject([
        { code: 'CALLER_MISMATCH' },
        { text: 'paid' },
        1,
      ]);
    });
  });

  test('a record that nobody in particular made goes to anyone with its key and payload', async () => {
    const shop = await openToCallers();
    await shop.payAs(cookie('_ga=1'));
    for (const caller of [{}, cookie('sid=ann'), header('x-auth-token')('bob')])
      expect(await shop.payAs(caller)).toMatchObject({ replayed: true, json: { charge: 1 } });
  });

  test('a scope function alone says who the caller is', async () => {
    const shop = await openToCallers({ route: { scope: () => 'everyone' } });
    await shop.payAs({ ...member({ orgId: 'a' }), ...cookie('sid=ann') });
    for (const caller of [member({ orgId: 'b' }), cookie('sid=bob'), {}])
      expect((await shop.payAs(caller)).replayed).toBe(true);
  });

  test('what tells callers apart changes neither the scope nor a derived key', async () => {
    const derived: string[] = [];
    for (const caller of [member({}), { ...member({ orgId: 'a' }), tenantId: 't' }]) {
      const shop = await openToCallers({ handler: ({ attempt }) => attempt.deriveKey('charge') });
      derived.push((await shop.payAs(caller)).text);
      const record = await shop.service.inspect({ kind: 'http', scope: '1', key: 'k1' });
      expect(record?.deriveKey('charge')).toBe(derived[0]);
    }
    expect(derived[1]).toBe(derived[0]);
  });
}
