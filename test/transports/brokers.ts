// The light brokers, each on loopback only. RabbitMQ is in test/support.
import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { afterAll, beforeAll } from '@jest/globals';
import { connect } from '@nats-io/transport-node';
import { Transport } from '@nestjs/microservices';
import { connectAsync } from 'mqtt';
import { eventually } from '../support/eventually.js';
import { findProgram, freePort } from '../support/programs.js';
import { startRedis } from '../support/redis-server.js';
import { toolPath } from '../support/tools.js';
import type { Address } from './wires.js';

export const NATS_SERVER = findProgram('nats-server');
export const INSTALL_NATS = 'apt-get install nats-server';
export const MOSQUITTO = findProgram('mosquitto');
export const INSTALL_MOSQUITTO = 'apt-get install mosquitto';

const PYTHON = findProgram('python3');
const LIBRDKAFKA = toolPath('librdkafka/lib/librdkafka.so.1');
export const HAS_KAFKA_MOCK = Boolean(PYTHON) && existsSync(LIBRDKAFKA);
export const INSTALL_KAFKA_MOCK = `install python3, and micromamba create -p ${toolPath('librdkafka')} -c conda-forge librdkafka`;

/** Starts a broker before the suite's tests, and stops it after them. */
export function useBroker<Args extends unknown[], Result>(
  start: () => Promise<{ address: (...args: Args) => Result; stop: () => unknown }>,
) {
  let broker: Awaited<ReturnType<typeof start>>;
  beforeAll(async () => void (broker = await start()));
  afterAll(() => broker?.stop());
  return (...args: Args) => broker.address(...args);
}

function stopperOf(child: ChildProcess) {
  const kill = () => child.kill('SIGKILL');
  process.on('exit', kill);
  return async () => {
    process.off('exit', kill);
    if (kill()) await once(child, 'exit');
  };
}

export async function startNats() {
  const port = await freePort();
  const args = ['-a', '127.0.0.1', '-p', String(port)];
  const stop = stopperOf(spawn(NATS_SERVER!, args, { stdio: 'ignore' }));
  const options = { servers: [`127.0.0.1:${port}`] };
  await eventually(async () => (await connect(options)).close());
  const subscribed = (app) => app.unwrap().flush();
  return { stop, address: (): Address => ({ transport: Transport.NATS, options, subscribed }) };
}

export async function startMosquitto() {
  const port = await freePort();
  const config = join(tmpdir(), `idempotency-mosquitto-${port}.conf`);
  await writeFile(
    config,
    `listener ${port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n`,
  );
  const stop = stopperOf(spawn(MOSQUITTO!, ['-c', config], { stdio: 'ignore' }));
  const options = { url: `mqtt://127.0.0.1:${port}`, protocolVersion: 5 };
  await eventually(async () =>
    (await connectAsync(options.url, { reconnectPeriod: 0 }, false)).endAsync(),
  );
  await rm(config);
  // The broker answers in order, so this comes after the app's own subscriptions.
  const subscribed = (app) => app.unwrap().subscribeAsync('nothing');
  return { stop, address: (): Address => ({ transport: Transport.MQTT, options, subscribed }) };
}

export async function startRedisBroker() {
  const server = await startRedis({ config: ['appendonly no'] });
  const stop = () => server.stop();
  const options = { host: '127.0.0.1', port: server.port };
  // Nest 11 does not wait for its subscriptions.
  const subscribed = (app) => app.unwrap()[1].ping();
  return { stop, address: (): Address => ({ transport: Transport.REDIS, options, subscribed }) };
}

/** Each address is that of an empty cluster. Its topics have three partitions. */
export async function startKafkaMock() {
  const child = spawn(
    PYTHON!,
    ['test/transports/kafka-mock.py', LIBRDKAFKA, 'pay', 'pay.reply', 'paid'],
    {
      stdio: ['pipe', 'pipe', 'inherit'],
    },
  );
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();

  async function address() {
    child.stdin.write('\n');
    const brokers: string[] = (await lines.next()).value.split(',');
    const consumer = { maxWaitTimeInMs: 10, heartbeatInterval: 100, rebalanceTimeout: 3000 };
    const options = {
      client: { brokers, logLevel: 0, retry: { initialRetryTime: 20 } },
      consumer: { ...consumer, groupId: 'billing' },
      subscribe: { fromBeginning: true },
      run: { partitionsConsumedConcurrently: 3 },
    };
    let sent = 0;
    // The first record has a partition to itself, so that its handler holds up no other.
    const createPartitioner =
      () =>
      ({ message }) =>
        message.partition ?? Math.min(sent++, 1);
    return {
      transport: Transport.KAFKA,
      options,
      clientOptions: {
        consumer: { ...consumer, groupId: 'sender' },
        producer: { createPartitioner },
      },
      prepare: (client) => client.subscribeToResponseOf('pay'),
    } satisfies Address;
  }
  return { stop: stopperOf(child), address };
}
