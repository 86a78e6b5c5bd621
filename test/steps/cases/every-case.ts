import { describe } from '@jest/globals';
import { PLATFORMS } from '../../support/app.js';
import { crashCases } from './crashes.js';
import { crowdCases } from './crowds.js';
import { errorCases } from './errors.js';
import { reusedKeyCases } from './reused-keys.js';
import { useShop } from './shop.js';
import type { Site } from './site.js';

/** The one suite of work in steps that every backend passes. */
export function everyStepCase(openSite: () => Promise<Site>) {
  const shop = useShop(openSite);
  describe('kills and pauses', () => crashCases(shop));
  describe.each(PLATFORMS)('errors on %s', (platform) => errorCases(shop, platform));
  describe('many checkouts', () => crowdCases(shop));
  describe('a key that is used anew', () => reusedKeyCases(shop));
}
