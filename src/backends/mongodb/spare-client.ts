import type { MongoClient, MongoClientOptions } from 'mongodb';
import { clock, type Timer } from '../../core/clock.js';

const IDLE_MS = 30_000;

/** The options that say how to reach a server, and that a client keeps as they were given. */
const CONNECTION_OPTIONS =
  /^(tls|tls(CA|CRL|CertificateKey)File.*|ca|cert|key|pfx|passphrase|crl|secureContext|servername|checkServerIdentity|rejectUnauthorized|proxy.*|lookup|family|replicaSet|directConnection|serverApi|appName)$/;

interface PoolEvent {
  readonly address: string;
  readonly connectionId: unknown;
}

function optionsLike({ options }: MongoClient): MongoClientOptions {
  const same = Object.entries(options).filter(([name]) => CONNECTION_OPTIONS.test(name));
  const { credentials } = options;
  const login = credentials && {
    auth: credentials.username
      ? { username: credentials.username, password: credentials.password }
      : undefined,
    authSource: credentials.source,
    authMechanism: credentials.mechanism,
    authMechanismProperties: credentials.mechanismProperties,
  };
  return {
    ...Object.fromEntries(same),
    ...login,
    minPoolSize: 0,
    maxPoolSize: 2,
  } as MongoClientOptions;
}

/** A second client, for leases and saves while the app's queries take every connection of its own. */
export class SpareClient {
  private static readonly ofClient = new WeakMap<MongoClient, SpareClient>();
  /** The ids of the connections that are in use, for each server. */
  private readonly inUse = new Map<string, Set<unknown>>();
  private spare: MongoClient | undefined;
  private closing: Timer | undefined;

  private constructor(private readonly client: MongoClient) {
    const { inUse } = this;
    client.on('connectionCheckedOut', ({ address, connectionId }: PoolEvent) => {
      inUse.set(address, (inUse.get(address) ?? new Set()).add(connectionId));
    });
    client.on('connectionCheckedIn', ({ address, connectionId }: PoolEvent) => {
      inUse.get(address)?.delete(connectionId);
    });
    client.on('connectionPoolClosed', ({ address }) => inUse.delete(address));
    client.on('topologyClosed', () => this.close());
  }

  static of(client: MongoClient): SpareClient {
    if (!this.ofClient.has(client)) this.ofClient.set(client, new SpareClient(client));
    return this.ofClient.get(client)!;
  }

  isExhausted(): boolean {
    // A size of 0 means no limit.
    const size = this.client.options.maxPoolSize || Infinity;
    for (const connections of this.inUse.values()) if (connections.size >= size) return true;
    return false;
  }

  /** The app's client, unless a command would have to wait for a connection there. */
  pick(): MongoClient {
    if (!this.isExhausted()) return this.client;
    clock.cancel(this.closing);
    this.closing = clock.after(IDLE_MS, () => this.close()).unref();
    // The driver has no public way to a client's URL.
    const { url } = (this.client as unknown as { s: { url: string } }).s;
    const Client = this.client.constructor as typeof MongoClient;
    return (this.spare ??= new Client(url, optionsLike(this.client)));
  }

  private close(): void {
    clock.cancel(this.closing);
    this.spare?.close().catch(() => undefined);
    this.spare = undefined;
  }
}
