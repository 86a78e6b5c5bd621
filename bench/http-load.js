import { once } from 'node:events';
import { connect } from 'node:net';
import { inFlight } from './workload.js';

/** Reads only the status and length, so that the client stays far cheaper than the server. */
async function openConnection(port) {
  const socket = connect({ port, host: '127.0.0.1', noDelay: true });
  await once(socket, 'connect');
  let waiting;
  let missing = 0;
  let reply;
  socket.on('error', (error) => waiting?.reject(error));
  socket.on('close', () => waiting?.reject(new Error('The server closed the connection.')));
  socket.on('data', (chunk) => {
    if (missing === 0) {
      const bodyAt = chunk.indexOf('\r\n\r\n') + 4;
      const head = chunk.toString('latin1', 0, bodyAt);
      const bytes = Number(/content-length: (\d+)/i.exec(head)?.[1]);
      reply = { status: head.slice(9, 12), bytes };
      missing = bodyAt + bytes;
    }
    missing -= chunk.length;
    if (!(missing > 0)) waiting.resolve(reply);
  });
  return {
    send: (head, body) =>
      new Promise((resolve, reject) => {
        waiting = { resolve, reject };
        socket.cork();
        socket.write(head, 'latin1');
        socket.write(body);
        socket.uncork();
      }),
    close: () => socket.destroy(),
  };
}

/** For the route that sends back what it got. */
export function jsonRequest(value) {
  return { path: '/echo', type: 'application/json', body: Buffer.from(JSON.stringify(value)) };
}

/** For the route that answers with a receipt, which is small whatever the size of the order. */
export function paymentRequest(order) {
  return { ...jsonRequest(order), path: '/pay', minReplyBytes: 80 };
}

/** Sends one request for each key to a worker of programs/app.js, and says what that took. */
export async function post(app, request, keys, concurrency) {
  const { path, type, body, minReplyBytes = body.length * 0.99 } = request;
  const port = await app.ask('port');
  const connections = await Promise.all(
    Array.from({ length: concurrency }, () => openConnection(port)),
  );
  const head = `POST ${path} HTTP/1.1\r\nHost: shop.test\r\nContent-Type: ${type}\r\nContent-Length: ${body.length}\r\nIdempotency-Key: `;
  const before = await app.ask('counters');
  await inFlight(concurrency, keys.length, async (index, lane) => {
    const { status, bytes } = await connections[lane].send(`${head}${keys[index]}\r\n\r\n`, body);
    if (status !== '201' || !(bytes > minReplyBytes)) {
      throw new Error(`${app.contestant} answered ${status} with ${bytes} bytes.`);
    }
  });
  const after = await app.ask('counters');
  for (const connection of connections) connection.close();
  return {
    runs: after.runs - before.runs,
    cpuMicros: (after.cpuMicros - before.cpuMicros) / keys.length,
  };
}
