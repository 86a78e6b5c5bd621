import { chromium } from 'playwright-core';
import { findProgram } from '../support/programs.js';

export const CHROMIUM = ['chromium', 'chromium-browser', 'google-chrome']
  .map((name) => findProgram(name))
  .find(Boolean);

export function launchBrowser(...args: string[]) {
  return chromium.launch({
    executablePath: CHROMIUM!,
    args: [
      '--disable-gpu',
      '--disable-quic',
      '--no-first-run',
      '--disable-background-networking',
      '--disable-component-update',
      '--disable-sync',
      ...args,
    ],
  });
}
