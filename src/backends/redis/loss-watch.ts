import { randomUUID } from 'node:crypto';
import { clock, type Timer } from '../../core/clock.js';
import type { Connection } from './connection.js';
import { EvictionWatch } from './eviction-watch.js';
import { fieldOf, nameOf } from './info.js';

/**
 * Looks at a marker: a key that lives as long as the records do, and holds a random id and a count
 * of the looks. So a marker that is gone or has another id tells of lost data, and a count that has
 * fallen tells of an old snapshot. That changes the id, so that every process learns of it.
 * The first write needs no memory, for the sake of a full server: see `SCRIPT`.
 */
const LOOK = `
local key, asked, time = KEYS[1], cjson.decode(ARGV[1]), redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local id, count = string.match(redis.call('GET', key) or '', '^(%S+) (%d+)$')
local expiresAt = math.max(redis.call('PEXPIRETIME', key), now + asked.lifeMs)
count = tonumber(count)
if not id or (id == asked.id and count < asked.minCount) then id, count = asked.newId, 0 end
if expiresAt > now then
  redis.call('UNLINK', key)
  redis.call('SET', key, id .. ' ' .. (count + 1), 'PXAT', string.format('%.0f', expiresAt))
else
  expiresAt = 0
end
local info = redis.pcall('INFO', 'server', 'memory', 'stats')
return { id, count + 1, expiresAt, now, type(info) == 'string' and info or '' }
`;

/** One marker stands for each master. Slots move, so every so many rounds look at all. */
const ROUNDS_PER_SWEEP = 12;
/** A record as brief as the start-up's test record keeps the marker for a few rounds only. */
const BRIEF_MS = 60_000;
const BRIEF_ROUNDS = 3;

const LOST =
  'has lost records, so their retries will run again. It was flushed, restarted without AOF, restored from a snapshot, or replaced by a replica that lacked them. Set appendonly to yes, and flush no database that holds records.';

/** What this process last saw of a marker. */
interface Sighting {
  readonly id: string;
  readonly expiresAt: number;
  readonly count: number;
  readonly countedAt: number;
  /** An earlier count, which a replica that keeps up must have by now. */
  readonly minCount: number;
}

interface Marker {
  readonly key: string;
  /** The `run_id` of the server that last answered for it. */
  server?: string;
  seen?: Sighting | undefined;
  isAsking?: boolean;
}

/** Tells when a master has lost records, evicts keys, or has been set to. */
export class LossWatch {
  private readonly markers: Marker[];
  private readonly evictions: EvictionWatch;
  /** The longest life of a record that was claimed in this round. */
  private keepMs = 0;
  /** Until then, records of this process may live. */
  private recordsLiveUntil = 0;
  /** When each server's latest loss was noticed. */
  private readonly lostAt = new Map<string, number>();
  private rounds = 0;
  private timer: Timer | undefined;

  constructor(
    private readonly connection: Connection,
    prefixes: string[],
    private readonly intervalMs: number,
    private readonly report: (reason: string) => void,
  ) {
    this.markers = prefixes.map((prefix) => ({ key: `${prefix}marker` }));
    this.evictions = new EvictionWatch(report);
  }

  /** Resolves when every master has answered or failed. */
  start(): Promise<unknown> {
    this.schedule();
    return this.lookAt(this.markers);
  }

  stop(): void {
    clock.cancel(this.timer);
    this.timer = undefined;
  }

  noteClaim(lifeMs: number): void {
    const keepMs = lifeMs > BRIEF_MS ? lifeMs : Math.min(lifeMs, BRIEF_ROUNDS * this.intervalMs);
    if (keepMs <= this.keepMs) return;
    this.keepMs = keepMs;
    const mayBeUnmarked = this.recordsLiveUntil < clock.now() + 2 * this.intervalMs;
    this.extendLife();
    if (mayBeUnmarked) void this.lookAt(this.oneForEachMaster());
  }

  private extendLife(): void {
    this.recordsLiveUntil = Math.max(this.recordsLiveUntil, clock.now() + this.keepMs);
  }

  private schedule(): void {
    const round = (): void => {
      this.schedule();
      this.extendLife();
      this.keepMs = 0;
      const isSweep = ++this.rounds % ROUNDS_PER_SWEEP === 0;
      void this.lookAt(isSweep ? this.markers : this.oneForEachMaster());
    };
    this.timer = clock.after(this.intervalMs, round).unref();
  }

  private oneForEachMaster(): Marker[] {
    const byServer = new Map(this.markers.map((marker) => [marker.server ?? marker.key, marker]));
    return Array.from(byServer.values());
  }

  /** A server that hangs is not asked again, and one that fails is asked in the next round. */
  private lookAt(markers: Marker[]): Promise<unknown> {
    const idle = markers.filter(({ isAsking }) => !isAsking);
    return Promise.allSettled(idle.map((marker) => this.look(marker)));
  }

  private async look(marker: Marker): Promise<void> {
    const lifeMs = Math.max(0, Math.floor(this.recordsLiveUntil - clock.now()));
    const { id = '', minCount = 0 } = marker.seen ?? {};
    const input = Buffer.from(JSON.stringify({ id, minCount, lifeMs, newId: randomUUID() }));
    marker.isAsking = true;
    try {
      const answer = await this.connection.run('eval', LOOK, [marker.key], input);
      if (this.timer) this.compare(marker, (answer as unknown[]).map(String));
    } finally {
      marker.isAsking = false;
    }
  }

  private compare(marker: Marker, [id = '', count, expiresAt, now, info = '']: string[]): void {
    const server = fieldOf(info, 'run_id') ?? '';
    const hasEvicted = this.evictions.compare(server, info, marker.server === undefined);
    const { seen } = marker;
    // A marker that was last seen before the master's latest loss tells of that same loss.
    const isNews = seen && seen.countedAt >= (this.lostAt.get(server) ?? 0);
    if (isNews && seen.id !== id && Number(now) < seen.expiresAt) {
      this.lostAt.set(server, clock.now());
      if (!hasEvicted) this.report(`${nameOf(info)} ${LOST}`);
    }
    marker.seen = this.nextSighting(seen, id, Number(count), Number(expiresAt));
    marker.server = server;
    this.evictions.keepOnly(this.markers.map((each) => each.server));
  }

  private nextSighting(
    seen: Sighting | undefined,
    id: string,
    count: number,
    expiresAt: number,
  ): Sighting {
    const countedAt = clock.now();
    if (seen?.id !== id) return { id, expiresAt, count, countedAt, minCount: 0 };
    // A clean failover may lose a count that is only a moment old.
    if (countedAt - seen.countedAt < this.intervalMs / 2) return { ...seen, expiresAt };
    return { id, expiresAt, count, countedAt, minCount: seen.count };
  }
}
