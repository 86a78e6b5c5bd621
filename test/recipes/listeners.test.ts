import { afterEach, describe, expect, jest, test } from '@jest/globals';
import { CommandBus, CqrsModule, EventBus } from '@nestjs/cqrs';
import { EventEmitter2, EventEmitterModule } from '@nestjs/event-emitter';
import { ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import { startApp } from '../support/app.js';
import { eventually } from '../support/eventually.js';
import { FlakyStore } from '../support/flaky-store.js';
import { latch, pausedWork } from '../support/latch.js';
import { recipe } from '../support/recipe.js';

function mailbox(work: (count: number) => unknown = () => undefined) {
  const sent: unknown[] = [];
  const provider = { provide: 'MAIL', useValue: { send: async (to) => work(sent.push(to)) } };
  return { sent, provider };
}

describe('the cron recipe on two replicas', () => {
  const [MINUTE, HOUR] = [60_000, 3_600_000];
  const NOON = Date.UTC(2030, 0, 1, 12);
  afterEach(() => void jest.restoreAllMocks());

  function setClock(time: number) {
    const setAt = performance.now();
    jest.spyOn(Date, 'now').mockImplementation(() => time + Math.floor(performance.now() - setAt));
  }

  async function replica(backend: FlakyStore, mail: ReturnType<typeof mailbox>) {
    const { Reports } = await recipe('jobs.md', 'class Reports');
    setClock(NOON - 30 * MINUTE);
    const { app, service, logged } = await startApp({
      options: { backend },
      imports: [ScheduleModule.forRoot()],
      providers: [Reports, mail.provider],
    });
    const job = app.get(SchedulerRegistry).getCronJob('report');
    /** Has the scheduler's own timer fire for a tick, `lateMs` after it by this replica's clock. */
    const fire = (tick: number, lateMs = 0) => {
      void job.stop();
      const standingStill = jest.spyOn(Date, 'now').mockReturnValue(tick - 5);
      job.start();
      standingStill.mockRestore();
      setClock(tick + lateMs);
    };
    const next = (type) => {
      const event = latch<unknown>();
      service.on(type, event.open);
      return event.opened;
    };
    return { fire, next, logged };
  }

  test('runs each tick once, whichever clock or timer is behind, and the loser logs nothing', async () => {
    const [backend, work] = [new FlakyStore(), pausedWork()];
    const mail = mailbox(work.run);
    const [first, second] = [await replica(backend, mail), await replica(backend, mail)];

    first.fire(NOON);
    await work.started;
    second.fire(NOON, 40 * MINUTE);
    await second.next('inProgress');
    work.end();
    await first.next('ran');

    second.fire(NOON + HOUR, 59 * MINUTE);
    await second.next('ran');
    first.fire(NOON + HOUR);
    await first.next('replayed');
    expect([mail.sent.length, first.logged, second.logged]).toEqual([2, [], []]);
  });

  test('runs a tick once that fell into an outage of the store', async () => {
    const [backend, mail] = [new FlakyStore(), mailbox()];
    const replicas = [await replica(backend, mail), await replica(backend, mail)];
    const ends = replicas.map(({ next }) =>
      Promise.race(['ran', 'replayed', 'inProgress'].map(next)),
    );
    backend.isAway = true;
    for (const { fire } of replicas) fire(NOON);
    await backend.returnAfterRetries();
    await Promise.all(ends);
    expect(mail.sent).toHaveLength(1);
  });
});

async function withEmitter(options, mail) {
  const { ReceiptListener } = await recipe('jobs.md', 'class ReceiptListener');
  const imports = [EventEmitterModule.forRoot()];
  const started = await startApp({ options, imports, providers: [ReceiptListener, mail.provider] });
  const emit = (id) => started.app.get(EventEmitter2).emit('order.paid', { id, email: id });
  return { ...started, emit };
}

async function withCqrs(options, mail) {
  const classes = await recipe('jobs.md', 'class PayOrderHandler');
  let charges = 0;
  const cards = { provide: 'CARDS', useValue: { charge: async () => `charge ${++charges}` } };
  const providers = [classes.PayOrderHandler, classes.OrderPaidHandler, cards, mail.provider];
  const started = await startApp({ options, imports: [CqrsModule.forRoot()], providers });
  const emit = (id) => started.app.get(EventBus).publish(new classes.OrderPaid(id));
  const pay = (amount) => started.app.get(CommandBus).execute(new classes.PayOrder('o1', amount));
  return { ...started, emit, pay };
}

describe.each([
  ['@OnEvent()', withEmitter],
  ['@EventsHandler()', withCqrs],
])('the recipe for %s', (_name, start) => {
  test('runs an event that comes twice once, and logs nothing', async () => {
    const mail = mailbox();
    const { emit, service, logged } = await start({}, mail);
    const replayed = latch<unknown>();
    service.on('replayed', replayed.open);
    for (const id of ['o1', 'o1']) emit(id);
    await replayed.opened;
    expect([mail.sent, logged]).toEqual([['o1'], []]);
  });

  test('runs a duplicate that was waiting when the first failed without effect', async () => {
    const work = pausedWork();
    const mail = mailbox((count) => count === 1 && work.run().then(() => Promise.reject(Error())));
    const { emit, service } = await start({ allowRetry: () => true }, mail);
    service.on('inProgress', () => work.end());
    for (const id of ['o1', 'o1']) emit(id);
    await eventually(() => expect(mail.sent).toEqual(['o1', 'o1']));
  });

  test('holds an event while the store is away', async () => {
    const [backend, mail] = [new FlakyStore(), mailbox()];
    const { emit } = await start({ backend }, mail);
    backend.isAway = true;
    emit('o1');
    await backend.returnAfterRetries();
    await eventually(() => expect(mail.sent).toEqual(['o1']));
  });

  test('logs an event with its key when it gives up, and one without a key', async () => {
    const backend = new FlakyStore();
    const { emit, logged } = await start({ backend, ttlMs: 100 }, mailbox());
    backend.isAway = true;
    for (const id of ['o1', undefined]) emit(id);
    await eventually(() => expect(logged.join('\n')).toMatch(/dropped without running.*"o1"/));
    expect(logged.join('\n')).toMatch(/has no key|thrown an unhandled exception/);
  });
});

test("the CQRS recipe gives a command's caller the first result, or the refusal", async () => {
  const { pay } = await withCqrs({}, mailbox());
  expect([await pay(45), await pay(45)]).toEqual(['charge 1', 'charge 1']);
  await expect(pay(99)).rejects.toMatchObject({ code: 'IDEMPOTENCY_PAYLOAD_MISMATCH' });
});
