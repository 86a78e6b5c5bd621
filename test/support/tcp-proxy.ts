import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { latch } from './latch.js';

export type TcpProxy = Awaited<ReturnType<typeof startProxy>>;

/** Picks a request by the bytes that the client sent in one go. */
type Match = (request: Buffer) => boolean;

/** Picks a request that holds this text, as it is or within the base64 that MySQL gets. */
export function holding(text: string): Match {
  // Base64 takes three bytes at a time, and any of the first three may begin such a group.
  const encoded = [0, 1, 2].map((from) => btoa(/^(...)*/.exec(text.slice(from))![0]));
  return (request) => [text, ...encoded].some((form) => request.includes(form));
}

/** A proxy in front of a server on this machine, which breaks connections on command. */
export async function startProxy(targetPort: number, at = { host: '127.0.0.1', port: 0 }) {
  const sockets = new Set<Socket>();
  let refusing = false;
  let held: (() => void)[] | undefined;
  let toDrop: { match: Match; dropped: () => void } | undefined;
  let toStrand: { match: Match; stranded: (deliver: () => void) => void } | undefined;
  let requests = 0;
  let delayMs = 0;
  /** The last step that is on its way over a slow link. Later ones must not overtake it. */
  let lastDelayed: Promise<unknown> | undefined;

  const deliver = (step: () => void) => (held ? held.push(step) : step());

  function pass(step: () => void) {
    if (delayMs === 0 && !lastDelayed) return void deliver(step);
    const delayed = Promise.all([lastDelayed, sleep(delayMs)]).then(() => {
      if (lastDelayed === delayed) lastDelayed = undefined;
      deliver(step);
    });
    lastDelayed = delayed;
  }

  const server = createServer({ noDelay: true }, (client) => {
    if (refusing) return void client.resetAndDestroy();
    const upstream = connect({ port: targetPort, host: '127.0.0.1', noDelay: true });
    let onAnswer: (() => void) | undefined;

    client.on('data', (request: Buffer) => {
      requests++;
      if (toStrand?.match(request)) {
        toStrand.stranded(() => upstream.write(request));
        toStrand = undefined;
        sockets.delete(client);
        return void client.removeAllListeners('close').destroy();
      }
      if (toDrop?.match(request)) [onAnswer, toDrop] = [toDrop.dropped, undefined];
      pass(() => upstream.write(request));
    });
    upstream.on('data', (answer) => {
      if (!onAnswer) return pass(() => client.write(answer));
      client.destroy();
      onAnswer();
    });
    for (const [socket, peer] of [
      [client, upstream],
      [upstream, client],
    ] as const) {
      sockets.add(socket);
      socket.on('error', () => undefined);
      socket.on('close', () => {
        sockets.delete(socket);
        // What was sent before the close still arrives, as on a real network.
        pass(() => peer.end());
      });
    }
  }).listen(at);
  await once(server, 'listening');

  const cut = () => sockets.forEach((socket) => socket.destroy());

  const { port } = server.address() as AddressInfo;

  return {
    port,
    /** The server's URL, with the proxy's port. */
    inPlaceOf: (url: string) => url.replace(`:${targetPort}`, `:${port}`),
    /** How many times a client has sent something. */
    get requests() {
      return requests;
    },
    /** Ends the open connections, and loses what they held. New ones work. */
    cut,
    /** Ends the open connections and resets new ones, until `restore`. */
    refuse() {
      refusing = true;
      cut();
    },
    /** Keeps connections open and holds their bytes. `restore` delivers them. */
    hang() {
      held ??= [];
    },
    /** Makes bytes take this long in each direction, in their order. 0 ends that. */
    delay(ms: number) {
      delayMs = ms;
    },
    /** Sends new connections to another server, as a name that moves in a failover does. */
    redirect(port: number) {
      targetPort = port;
    },
    restore() {
      const steps = held ?? [];
      refusing = false;
      held = undefined;
      for (const step of steps) step();
    },
    /**
     * Lets the next matching request through, and ends its connection in place of the server's
     * answer. Resolves when that has happened.
     */
    dropAnswer(match: Match = () => true) {
      const { open, opened } = latch();
      toDrop = { match, dropped: open };
      return opened;
    },
    /**
     * Ends the client's side of the connection at the next matching request. Resolves to a function
     * that delivers that request to the server after all.
     */
    strand(match: Match) {
      return new Promise<() => void>((stranded) => (toStrand = { match, stranded }));
    },
    async close() {
      cut();
      await once(server.close(), 'close');
    },
  };
}
