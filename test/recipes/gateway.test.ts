import { afterEach, describe, expect, test } from '@jest/globals';
import { IoAdapter } from '@nestjs/platform-socket.io';
import { io, type Socket } from 'socket.io-client';
import { startApp } from '../support/app.js';
import { FlakyStore } from '../support/flaky-store.js';
import { pausedWork } from '../support/latch.js';
import { recipe } from '../support/recipe.js';

class SigningIn extends IoAdapter {
  override createIOServer(port: number, options) {
    return super.createIOServer(port, options).use((socket, next) => {
      socket.data.userId = socket.handshake.auth.user;
      next();
    });
  }
}

describe('the socket.io recipe', () => {
  const PAYMENT = { key: 'k', amount: 45 };
  const sockets: Socket[] = [];
  afterEach(() => sockets.splice(0).forEach((socket) => socket.close()));

  async function start(work: () => unknown = () => undefined) {
    const { PaymentsGateway } = await recipe('jobs.md', 'class PaymentsGateway');
    const [backend, charges] = [new FlakyStore(), [] as number[]];
    const charge = (amount) => Promise.resolve(work()).then(() => charges.push(amount));
    const { url } = await startApp({
      options: { backend },
      providers: [PaymentsGateway, { provide: 'CARDS', useValue: { charge } }],
      configure: (app) => app.useWebSocketAdapter(new SigningIn(app.getHttpServer())),
    });
    const connect = (user?: string) => {
      sockets.push(io(url, { auth: { user }, transports: ['websocket'], forceNew: true }));
      return sockets.at(-1)!;
    };
    const pay = (user: string, payment: unknown = PAYMENT) =>
      connect(user).emitWithAck('pay', payment);
    return { backend, charges, connect, pay };
  }

  const exceptionOn = (socket: Socket) =>
    new Promise((resolve) => socket.once('exception', resolve));

  test('replays to a user who reconnects, and not to another with the same key', async () => {
    const { pay } = await start();
    expect([await pay('ada'), await pay('bob'), await pay('ada')]).toEqual([
      { charge: 1 },
      { charge: 2 },
      { charge: 1 },
    ]);
  });

  test('answers each refusal with its code', async () => {
    const work = pausedWork();
    const { pay, backend } = await start(work.run);
    const codeFor = async (payment) => (await pay('ada', payment)).error.code;
    const first = pay('ada');
    await work.started;
    expect(await codeFor(PAYMENT)).toBe('IDEMPOTENCY_IN_PROGRESS');
    work.end();
    await first;
    expect(await codeFor({ ...PAYMENT, amount: 99 })).toBe('IDEMPOTENCY_PAYLOAD_MISMATCH');
    expect(await codeFor(null)).toBe('IDEMPOTENCY_KEY_MISSING');
    backend.isAway = true;
    expect(await codeFor(PAYMENT)).toBe('IDEMPOTENCY_STORE_UNAVAILABLE');
  });

  test('sends the code as an exception to a client that waits for no answer', async () => {
    const socket = (await start()).connect('ada').emit('pay', { amount: 45 });
    expect(await exceptionOn(socket)).toMatchObject({ code: 'IDEMPOTENCY_KEY_MISSING' });
  });

  test('runs nothing for a client without a user', async () => {
    const { connect, charges } = await start();
    await exceptionOn(connect().emit('pay', PAYMENT));
    expect(charges).toEqual([]);
  });
});
