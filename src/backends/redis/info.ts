/** One field of the text that INFO gives. */
export function fieldOf(info: string, name: string): string | undefined {
  return new RegExp(`^${name}:(\\S+)`, 'm').exec(info)?.[1];
}

/** Names the server at the start of a sentence. It does not know the address that clients use. */
export function nameOf(info: string): string {
  const [runId, port] = [fieldOf(info, 'run_id'), fieldOf(info, 'tcp_port')];
  return runId ? `The Redis server on port ${port} with run_id ${runId}` : 'Redis';
}

/** A master's stream of writes, and how much of it its replicas have. */
export interface Replication {
  /** Changes when a server restarts or is promoted, so equal ids mean one line of writes. */
  readonly id: string;
  readonly offset: number;
  /** What each online replica has acknowledged. It is 0 while a new one loads its first copy. */
  readonly replicaOffsets: readonly number[];
}

export function replicationOf(info: string): Replication {
  const online = info.matchAll(/^slave\d+:.*state=online,offset=(\d+)/gm);
  return {
    id: fieldOf(info, 'master_replid') ?? '',
    offset: Number(fieldOf(info, 'master_repl_offset')),
    replicaOffsets: Array.from(online, ([, offset]) => Number(offset)),
  };
}
