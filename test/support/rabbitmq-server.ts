import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { connect } from 'amqplib';
import { eventually } from './eventually.js';
import { findProgram, freePort } from './programs.js';
import { toolPath } from './tools.js';

// The scripts on PATH switch to a user and folders of their own. These are the ones behind them.
const DEBIAN = {
  server: findProgram('rabbitmq-env', '/usr/lib/rabbitmq/bin')?.replace(/env$/, 'server'),
  epmd: findProgram('epmd'),
};
export const RABBITMQ_4 = {
  server: toolPath('rabbitmq/lib/rabbitmq/sbin/rabbitmq-server'),
  epmd: toolPath('rabbitmq/bin/epmd'),
};

export const HAS_RABBITMQ = Boolean(DEBIAN.server && DEBIAN.epmd);
export const INSTALL_RABBITMQ = 'apt-get install rabbitmq-server';
export const HAS_RABBITMQ_4 = existsSync(RABBITMQ_4.server);
export const INSTALL_RABBITMQ_4 = `micromamba create -p ${toolPath('rabbitmq')} -c conda-forge rabbitmq-server=4.2`;

/** A broker of the caller's own, on loopback only. */
export async function startRabbitMq({ server, epmd } = DEBIAN) {
  const folder = await mkdtemp(join(tmpdir(), 'idempotency-rabbitmq-'));
  const [port, epmdPort, nodePort] = [await freePort(), await freePort(), await freePort()];
  await writeFile(join(folder, 'rabbitmq.conf'), `listeners.tcp.1 = 127.0.0.1:${port}\n`);
  await writeFile(join(folder, 'plugins'), '[].');
  const env = {
    // Each broker needs the Erlang that it was built for.
    PATH: `${dirname(epmd!)}${delimiter}${process.env.PATH}`,
    HOME: folder,
    LANG: 'C.UTF-8',
    ERL_EPMD_ADDRESS: '127.0.0.1',
    ERL_EPMD_PORT: String(epmdPort),
    // Erlang would start an epmd that outlives the test.
    ERL_FLAGS: '-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +S 1 +sbwt none',
    RABBITMQ_NODENAME: 'test@localhost',
    RABBITMQ_DIST_PORT: String(nodePort),
    RABBITMQ_CONF_ENV_FILE: join(folder, 'none'),
    RABBITMQ_CONFIG_FILE: join(folder, 'rabbitmq.conf'),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, 'plugins'),
    RABBITMQ_MNESIA_BASE: folder,
    RABBITMQ_LOG_BASE: folder,
    // The script then becomes the broker, and does not run it as a child.
    RUNNING_UNDER_SYSTEMD: 'true',
  };
  const children = [epmd!, server!].map((program) =>
    spawn(program, [], { env, cwd: folder, stdio: 'ignore' }),
  );
  const killNow = () => children.filter((child) => child.kill('SIGKILL'));
  process.on('exit', killNow);
  const stop = async () => {
    process.off('exit', killNow);
    await Promise.all(killNow().map((child) => once(child, 'exit')));
    await rm(folder, { recursive: true, force: true });
  };

  const url = `amqp://127.0.0.1:${port}`;
  try {
    await eventually(async () => (await connect(url)).close(), 150_000);
  } catch (error) {
    await stop();
    throw error;
  }
  return { url, stop };
}
