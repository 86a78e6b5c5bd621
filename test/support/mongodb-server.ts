import assert from 'node:assert/strict';
import { spawn, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { MongoClient, type Document } from 'mongodb';
import { eventually } from './eventually.js';
import { findProgram, freePort } from './programs.js';
import { toolPath } from './tools.js';

export const MONGOD = findProgram('mongod', toolPath('mongodb/bin'));
export const INSTALL_MONGODB = `micromamba create -p ${toolPath('mongodb')} -c conda-forge mongodb`;

export type MongoMember = Awaited<ReturnType<typeof startMongod>>;

/** One server process. `config` holds flags such as `--replSet=rs`. */
export async function startMongod({ config = [] }: { config?: string[] } = {}) {
  if (!MONGOD) throw new Error(`mongod is missing. To get it: ${INSTALL_MONGODB}`);
  const home = await mkdtemp(join(tmpdir(), 'idempotency-mongodb-'));
  const port = await freePort();
  const url = `mongodb://127.0.0.1:${port}/app?directConnection=true`;
  let child: ChildProcess;
  const killNow = () => child.kill('SIGKILL');

  /** Runs a command on `admin`, over a connection of its own. */
  async function command(document: Document) {
    const client = new MongoClient(url, {
      serverSelectionTimeoutMS: 500,
      minHeartbeatFrequencyMS: 50,
    });
    return client
      .db('admin')
      .command(document)
      .finally(() => client.close());
  }

  /** Starts the server again after `kill`, on the same port and data. */
  async function start() {
    const place = [`--port=${port}`, `--dbpath=${home}`, '--nounixsocket'];
    const lean = [
      '--wiredTigerCacheSizeGB=0.25',
      '--setParameter=diagnosticDataCollectionEnabled=false',
    ];
    const failPoints = '--setParameter=enableTestCommands=1';
    child = spawn(MONGOD!, [...place, ...lean, failPoints, ...config], { stdio: 'ignore' });
    process.on('exit', killNow);
    await eventually(() => command({ ping: 1 }), 60_000);
  }

  /** As a crash would: the next start has to recover from the journal. */
  async function kill() {
    process.off('exit', killNow);
    if (killNow()) await once(child, 'exit');
  }

  await start();
  return {
    port,
    url,
    command,
    start,
    kill,
    async stop() {
      await kill();
      await rm(home, { recursive: true, force: true });
    },
  };
}

/** A replica set of one member. Its `url` connects directly, and so also works through a proxy. */
export async function startMongo({ config = [] }: { config?: string[] } = {}) {
  const member = await startMongod({ config: ['--replSet=rs', ...config] });
  const untilPrimary = () =>
    eventually(async () => assert((await member.command({ hello: 1 })).isWritablePrimary), 60_000);
  const members = [{ _id: 0, host: `127.0.0.1:${member.port}` }];
  await member.command({ replSetInitiate: { _id: 'rs', members } });
  await untilPrimary();
  return { ...member, start: () => member.start().then(untilPrimary) };
}

const ELECTION_LIMIT_MS = 120_000;
/** A fifth of the default. Less would make a busy machine elect all the time. */
const QUICK_ELECTIONS = { electionTimeoutMillis: 2000, heartbeatIntervalMillis: 500 };

export type ReplicaSet = Awaited<ReturnType<typeof startReplicaSet>>;

/** Three members. They go by `localhost`, so that each app can resolve that to proxies of its own. */
export async function startReplicaSet() {
  const members = await Promise.all([0, 1, 2].map(() => startMongod({ config: ['--replSet=rs'] })));
  const hosts = members.map(({ port }) => `localhost:${port}`);
  const hellos = () =>
    Promise.all(members.map((member) => member.command({ hello: 1 }).catch((): Document => ({}))));

  /** Waits until a member that is running takes writes. */
  const primary = () =>
    eventually(async () => {
      const index = (await hellos()).findIndex((hello) => hello.isWritablePrimary);
      return members[index] ?? assert.fail('No member is the primary.');
    }, ELECTION_LIMIT_MS);

  /** Waits until every member has joined, as after one was started again. */
  const untilWhole = () =>
    eventually(async () => {
      const hasJoined = (hello: Document) => hello.isWritablePrimary || hello.secondary;
      assert((await hellos()).every(hasJoined), 'A member has not joined.');
    }, ELECTION_LIMIT_MS);

  await members[0]!.command({
    replSetInitiate: {
      _id: 'rs',
      members: hosts.map((host, _id) => ({ _id, host })),
      settings: QUICK_ELECTIONS,
    },
  });
  await untilWhole();
  await primary();
  return {
    url: `mongodb://${hosts.join()}/app?replicaSet=rs`,
    members,
    primary,
    untilWhole,
    stop: async () => {
      await Promise.all(members.map((member) => member.stop()));
    },
  };
}
