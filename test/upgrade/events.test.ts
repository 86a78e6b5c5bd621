// Events that an old replica has handled come again, to a new one, and the other way round.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { ClientProxyFactory } from '@nestjs/microservices';
import { lastValueFrom } from 'rxjs';
import { newSpace } from '../faults/stores.js';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { HAS_REDIS, INSTALL_REDIS, sharedRedis } from '../support/redis-server.js';
import * as brokers from '../transports/brokers.js';
import { closeLater, type Address } from '../transports/wires.js';
import { buildReleases, HAS_HISTORY } from './replicas.js';

const NEEDS = `git fetch --unshallow, and ${INSTALL_REDIS}`;

describeWith(HAS_HISTORY && HAS_REDIS, NEEDS)('an upgrade of a consumer of events', () => {
  let folder: string;
  let redis: Awaited<ReturnType<typeof sharedRedis>>;
  beforeAll(async () => {
    folder = mkdtempSync(join(tmpdir(), 'idempotency-upgrade-'));
    redis = await sharedRedis();
    await buildReleases(folder);
  }, 120_000);
  afterAll(async () => {
    rmSync(folder, { recursive: true, force: true });
    await redis.stop();
  });

  /** Starts a replica, sends it each message, and gives the first thing that it says of each. */
  async function deliver(release: string, address: Address, setup: object, messages: unknown[][]) {
    const library = pathToFileURL(join(folder, release)).href;
    const settings = JSON.stringify({ ...setup, library, address, redisUrl: redis.url });
    const child = fork(join(folder, 'listener-process.js'), [settings], { execArgv: [] });
    const ended = once(child, 'exit');
    closeLater({ close: () => child.kill('SIGKILL') && ended });
    const heard: string[] = [];
    child.on('message', (line: string) => heard.push(line));
    await eventually(() => expect(heard).toContain('listening'), 50_000);

    const options = { ...address.options, producerOnlyMode: true };
    const client = ClientProxyFactory.create({ transport: address.transport, options } as any);
    closeLater(client);
    const firsts: string[] = [];
    for (const [to, message] of messages) {
      const before = heard.length;
      await lastValueFrom(client.emit(to, message), { defaultValue: undefined });
      await eventually(() => expect(heard.length).toBeGreaterThan(before));
      firsts.push(heard[before]!);
    }
    // A shutdown waits for the last result to be saved.
    child.kill('SIGTERM');
    await ended;
    return firsts;
  }

  /** The old release must not run what the new one has, and can only say that it cannot read it. */
  async function expectNoSecondRun(
    address: () => Address | Promise<Address>,
    { pattern, upgradeStep, send },
  ) {
    const setup = { pattern, keyPrefix: `${newSpace()}:` };
    const upgraded = { ...setup, options: upgradeStep };
    const [a, b] = [send('a'), send('b')];
    expect(await deliver('old', await address(), setup, [a])).toEqual(['ran a']);
    expect(await deliver('new', await address(), upgraded, [a, b])).toEqual([
      'replayed a',
      'ran b',
    ]);
    expect(await deliver('old', await address(), setup, [b])).toEqual(['recordUnreadable b']);
  }

  describeWith(brokers.MOSQUITTO, brokers.INSTALL_MOSQUITTO)('on MQTT', () => {
    const address = brokers.useBroker(brokers.startMosquitto);
    test(
      "runs no event of a wildcard twice, given consumer: ''",
      () =>
        expectNoSecondRun(address, {
          pattern: 'dev/+/up',
          upgradeStep: { consumer: '' },
          send: (idempotencyKey) => ['dev/1/up', { idempotencyKey }],
        }),
      180_000,
    );
  });

  describeWith(brokers.HAS_KAFKA_MOCK, brokers.INSTALL_KAFKA_MOCK)("on Kafka's mock", () => {
    const address = brokers.useBroker(brokers.startKafkaMock);
    test(
      'runs no event with a record key twice, with no change to the app',
      () =>
        expectNoSecondRun(address, {
          pattern: 'paid',
          upgradeStep: {},
          send: (idempotencyKey) => ['paid', { key: 'customer 7', value: { idempotencyKey } }],
        }),
      180_000,
    );
  });
});
