import { afterAll, beforeAll, describe } from '@jest/globals';
import { MemoryBackend } from 'nestjs-idempotency-keys';
import { DURABLE_DRIVERS, SERVERS } from '../faults/servers.js';
import { newSpace, openStore } from '../faults/stores.js';
import { findingCases } from './finding.js';
import { importCases } from './imports.js';
import { noticeCases } from './notices.js';
import { settlingCases } from './settling.js';
import type { NewBackend } from './support.js';

function everyCase(newBackend: NewBackend) {
  describe('finding records', () => findingCases(newBackend));
  describe('settling', () => settlingCases(newBackend));
  describe('imports', () => importCases(newBackend));
  describe('events without a call', () => noticeCases(newBackend));
}

describe('in memory', () => everyCase(async () => new MemoryBackend()));

for (const driver of DURABLE_DRIVERS) {
  const { name, own, describeOwn } = SERVERS[driver];
  describeOwn(`on ${name}`, () => {
    let server;
    const closers: (() => unknown)[] = [];
    beforeAll(async () => void (server = await own()));
    afterAll(async () => {
      for (const close of closers) await close();
      await server.stop();
    });
    everyCase(async () => {
      for (const close of closers.splice(0)) await close();
      const { backend, close } = await openStore({ driver, url: server.url, space: newSpace() });
      closers.push(close);
      return backend;
    });
  });
}
