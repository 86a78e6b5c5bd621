import { once } from 'node:events';
import { writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { open, started } from './driver.js';
import { claimOf, idOf } from './records.js';

const say = (line) => writeSync(1, `${line}\n`);
const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

export const PEERS = {
  /** Starts at the same moment as the others, and says which keys it won. */
  async race(name, keys) {
    say('ready');
    await once(process, 'message');
    const backend = await started();
    for (let key = 0; key < Number(keys); key += 5) {
      const some = [0, 1, 2, 3, 4].map(async (offset) => {
        const claim = claimOf(key + offset, name);
        if (await backend.claim(claim)) return;
        say(key + offset);
        await backend.finish(claim.id, name, Buffer.from(name));
      });
      await Promise.all(some);
    }
  },

  /** Says each write that was confirmed, until it is killed. */
  async write(name) {
    const backend = await started();
    const lanes = Array.from({ length: 16 }, async (_, lane) => {
      for (let count = 0; process.connected; count++) {
        const key = `${name}-${lane}-${count}`;
        await backend.claim(claimOf(key));
        say(`claimed ${key}`);
        await backend.finish(idOf(key), 'owner', Buffer.alloc(5000, key));
        say(`saved ${key}`);
      }
    });
    await Promise.all(lanes);
  },

  /** Claims one key after another, and holds the lock for 10 ms each time, as a slow disk does. */
  async claimSlowly() {
    const database = open();
    const backend = await started(database);
    database.function('block', () => block(10));
    database.exec(
      'CREATE TEMP TRIGGER slow AFTER INSERT ON main.idempotency_keys BEGIN SELECT block(); END',
    );
    say('ready');
    while (process.connected) await backend.claim(claimOf(Math.random()));
  },

  /** Repeats a transaction of 10 ms with a gap of a timer's tick. */
  async hog(begin) {
    const database = open();
    say('ready');
    while (process.connected) {
      database.exec(begin);
      block(10);
      database.exec('COMMIT');
      await sleep(1);
    }
  },

  /** Renews a lease from inside a transaction that never ends. */
  async renewInTransaction(leaseMs, begin) {
    const database = open();
    const backend = await started(database);
    const claim = claimOf('long', 'owner', { leaseMs: Number(leaseMs) });
    await backend.claim(claim);
    database.exec(begin);
    setInterval(async () => say(await backend.renew(claim.id, 'owner', claim.leaseMs)), 100);
    await once(process, 'disconnect');
  },
};
