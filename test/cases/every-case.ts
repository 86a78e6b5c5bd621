import { describe } from '@jest/globals';
import type { IdempotencyBackend } from 'nestjs-idempotency-keys';
import { PLATFORMS, type Platform } from '../support/app.js';
import { startShop, type OpenShop } from '../support/shop.js';
import { callerCases } from './callers.js';
import { claimOrderCases } from './claim-order.js';
import { cookieCases } from './cookies.js';
import { endingCases } from './endings.js';
import { errorCases } from './errors.js';
import { hangUpCases } from './hang-ups.js';
import { keyCases } from './keys.js';
import { operatorCases } from './operators.js';
import { randomTrafficCases } from './random-traffic.js';
import { replyCases } from './replies.js';
import { requestCases } from './requests.js';
import { serviceEndingCases } from './service-endings.js';
import { serviceCases } from './service.js';
import { sessionCases } from './sessions.js';
import { timeoutCases } from './timeouts.js';
import { uploadCases } from './uploads.js';

/** The one suite that every backend passes. Each call of `newBackend` gives an empty one. */
export function everyCase(
  newBackend: () => IdempotencyBackend,
  platforms: readonly Platform[] = PLATFORMS,
) {
  describe.each(platforms)('on %s', (platform) => {
    const open: OpenShop = (setup = {}) =>
      startShop({ ...setup, platform, options: { backend: newBackend(), ...setup.options } });
    const newApp = () => ({ platform, options: { backend: newBackend() } });

    describe('keys, payloads and callers', () => keyCases(open, newApp));
    describe('reading a request', () => requestCases(open, newApp));
    describe('who called', () => callerCases(open));
    describe('cookies', () => cookieCases(open, platform));
    describe('the claim comes first', () => claimOrderCases(open, newApp, platform));
    describe('how a request ends', () => endingCases(open));
    describe('uploads', () => uploadCases(open, platform));
    describe('replies', () => replyCases(open, platform));
    describe('errors and time', () => errorCases(open));
    describe('hang-ups', () => hangUpCases(open, platform));
    describe('timeouts', () => timeoutCases(open));
    describe('sessions', () => sessionCases(open));
    describe('random traffic', () => randomTrafficCases(open));
    describe('the service', () => serviceCases(open));
    describe('how a call of the service ends', () => serviceEndingCases(open));
    describe('operators', () => operatorCases(open));
  });
}
