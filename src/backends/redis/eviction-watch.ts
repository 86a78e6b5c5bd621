import { fieldOf, nameOf } from './info.js';

interface Eviction {
  readonly evictedKeys: number;
  readonly mayEvict: boolean;
  readonly isReported: boolean;
}

/** Reports a server that evicts keys or has been set to, once until its policy is sound again. */
export class EvictionWatch {
  private readonly servers = new Map<string, Eviction>();
  /** The start-up check has dealt with a policy that was there from the start. */
  private startedEvicting = false;

  constructor(private readonly report: (reason: string) => void) {}

  /** Says whether the server has evicted keys since its last INFO. */
  compare(server: string, info: string, isAtStart: boolean): boolean {
    const policy = fieldOf(info, 'maxmemory_policy') ?? 'noeviction';
    const mayEvict = policy !== 'noeviction';
    const evictedKeys = Number(fieldOf(info, 'evicted_keys') ?? 0);
    const before = this.servers.get(server);
    if (isAtStart) this.startedEvicting ||= mayEvict;

    const hasEvicted = evictedKeys > (before?.evictedKeys ?? Infinity);
    const hasNewPolicy = mayEvict && !(before?.mayEvict ?? this.startedEvicting);
    const wasReported = before?.isReported ?? false;
    const isNews = (hasEvicted || hasNewPolicy) && !wasReported;
    const isReported = mayEvict && (isNews || wasReported);
    this.servers.set(server, { evictedKeys, mayEvict, isReported });
    if (isNews) {
      const finding = hasEvicted ? 'has evicted keys' : 'may now evict keys';
      this.report(
        `${nameOf(info)} ${finding}, and the retry of an evicted record runs again. Its maxmemory-policy is ${policy}. Keep that at noeviction, and give the server enough memory.`,
      );
    }
    return hasEvicted;
  }

  /** Forgets the servers that have restarted or left. */
  keepOnly(servers: readonly (string | undefined)[]): void {
    for (const server of this.servers.keys()) {
      if (!servers.includes(server)) this.servers.delete(server);
    }
  }
}
