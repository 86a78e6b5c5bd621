// These values are stored format. A change here orphans live records, and so repeats their work.
import { describe, expect, test } from '@jest/globals';
import { MemoryBackend } from 'nestjs-idempotency-keys';
import { fingerprint } from '../../src/core/format/fingerprint.js';
import { deriveKey, nameRecord } from '../../src/core/format/identity.js';
import { encodeValue } from '../../src/core/format/stored-form.js';
import { hangUp, RECORD, resumable, startSteps } from '../steps/app.js';
import { PLATFORMS } from '../support/app.js';
import { startShop } from '../support/shop.js';

const everyType = {
  text: ['pay', 'é'],
  numbers: [45, -0.5, Number.NaN, 10n ** 20n],
  flags: [true, false, null, undefined],
  $at: new Date(1_800_000_000_000),
  bytes: Buffer.from([0, 255]),
  map: new Map([['a', new Set([2, 1])]]),
};

test('ids and derived keys keep their values', () => {
  const { id } = nameRecord({
    kind: 'http',
    operation: '',
    scope: 'acme/42',
    key: 'a1',
    route: '',
  });
  expect([id, deriveKey(id, 'charge')]).toEqual([
    'a2o_Fl0ObX76I50_Z1S53STY2N_g5KHC4P8cIUdR4LE',
    '0f3d3792-6c24-422e-8836-6576a13a783c',
  ]);
});

test('fingerprints keep their values', () => {
  expect(fingerprint(everyType)).toBe('OJ-Bmn6_OJIp8jiw8oHZB6iHyMH5DtW643tTM_xQDS4');
});

test('stored values keep their text', () => {
  expect(encodeValue(everyType)).toBe(
    '{"text":["pay","é"],"numbers":[45,-0.5,{"$number":"NaN"},{"$bigint":"100000000000000000000"}],"flags":[true,false,null,{"$undefined":0}],"$$at":{"$date":1800000000000},"bytes":{"$bytes":"AP8="},"map":{"$map":[["a",{"$set":[2,1]}]]}}',
  );
});

test('the entries of steps, and the result of a resumable method, keep their text', async () => {
  const checkout = resumable(async ({ step, note, recovering }) => {
    await note(1);
    await step('charge', () => ({ id: 7 }), { onUnknown: 'rerun' });
    return recovering ? 'paid' : hangUp();
  });
  const { run, backend, service } = await startSteps({
    providers: [{ provide: 'A', useValue: checkout }],
  });
  await run((attempt) => checkout.place(attempt, 'cart')).catch(() => undefined);
  const [{ label, owner }] = (await backend.listLapsed(1)).records as [any];
  const lines = label
    .split('\n')
    .slice(2)
    .map((line) => Buffer.from(line, 'base64url').toString());
  const steady = (line: string) =>
    line.replace(/"atMs":\d+/, '"atMs":0').replace(/"firstOwner":"s[\w-]+"/, '"firstOwner":"s"');
  expect([owner[0], ...lines.map(steady)]).toEqual([
    's',
    '{"type":"method","name":"checkout","attemptAt":0,"policy":{"ttlMs":86400000,"leaseMs":30000,"maxRunMs":3600000,"maxResponseBytes":8388608}}\n["cart"]',
    '{"type":"note"}\n1',
    '{"type":"step","name":"charge","state":"started","atMs":0,"remedy":"rerun","firstOwner":"s"}',
    '{"type":"step","name":"charge","state":"done"}\n{"id":7}',
    '{"type":"stop","error":"The provider hung up.","needsOperator":false}',
  ]);
  await service.resume(RECORD);
  const { id } = nameRecord({ ...RECORD, kind: 'service', operation: '', route: '' });
  expect(String((await backend.read(id))!.result)).toBe('m"checkout"\nv"paid"');
});

describe.each(PLATFORMS)('on %s', (platform) => {
  test('a request keeps its id and its fingerprint', async () => {
    const claims: string[][] = [];
    class Recording extends MemoryBackend {
      override claim(claim) {
        claims.push([claim.id, claim.fingerprint]);
        return super.claim(claim);
      }
    }
    const signIn = (request, _response, next) => {
      if (!request.headers.authorization) request.user = { tenantId: 'acme', id: 42 };
      next();
    };
    const shop = await startShop({
      platform,
      options: { backend: new Recording() },
      configure: (app) => app.use(signIn),
    });
    await shop.pay({ key: 'a1', headers: { host: 'shop.example' } }, '/pay?tip=1');
    await shop.pay({ key: 'a1', body: undefined, headers: { authorization: 'Bearer t' } });
    await shop.service.run({ scope: 'mail', key: 'a1', payload: { to: 'a' } }, () => 1);
    expect(claims).toEqual([
      [
        'a2o_Fl0ObX76I50_Z1S53STY2N_g5KHC4P8cIUdR4LE',
        'b2zkClSDX4i1FEGSV-jB6tGF9PmcJVNf_H0DxdxxL8_',
      ],
      [
        'OWRHWLIosL8Z6YoRE9Fe8aIpDAMmnZ95IwhSEB5kjBs',
        'y9YNvOnkmUXgbR2bvohfcx7N58kUqVVfMtzLZ7bK0E_',
      ],
      [
        'oFhqWSR6ILgOXyCm1XhXfitv3df8s_iVKugMkmgBjpw',
        'Jekc9k4maVfpIrn6BId_57v3b4UbuWigvZY_CZbV_zE',
      ],
    ]);
  });
});
