import { decorate, load, moduleOf, openBackend, OURS } from './libraries.js';
import { openPlainStatements } from './plain-statements.js';
import { cpuMicros, serve, setup } from './serve.js';

const { Body, Controller, Post, UploadedFile, UseInterceptors } = load('@nestjs/common');
const { from, lastValueFrom } = load('rxjs');

const ourModule = () => load(OURS).IdempotencyModule.forRoot({ backend: openBackend() });

const CONTESTANTS = {
  bare: () => ({}),
  undecorated: () => ({ imports: [ourModule()] }),
  floor: () => ({ decorator: UseInterceptors({ intercept: (_, next) => next.handle() }) }),
  ours: () => ({ imports: [ourModule()], decorator: load(OURS).Idempotent() }),
  'node-idempotency'() {
    const { NodeIdempotencyModule, Idempotent } = load('@node-idempotency/nestjs');
    const storage = { adapter: setup.backend, options: { url: setup.url } };
    return { imports: [NodeIdempotencyModule.forRootAsync({ storage })], decorator: Idempotent() };
  },
  async 'plain statements'() {
    const once = await openPlainStatements();
    const intercept = (context, next) => {
      const { headers, body } = context.getArgByIndex(0);
      return from(once(headers['idempotency-key'], body, () => lastValueFrom(next.handle())));
    };
    return { decorator: UseInterceptors({ intercept }) };
  },
};

let runs = 0;

class Payments {
  async pay({ customer, currency, amount }) {
    return { id: ++runs, status: 'succeeded', customer, currency, amount };
  }

  async echo(order) {
    return { id: ++runs, ...order };
  }

  async upload(file) {
    return { id: ++runs, text: file.buffer.toString('latin1') };
  }
}

const { imports = [], decorator } = await CONTESTANTS[setup.contestant]();

function route(name, parameter, ...decorators) {
  parameter(Payments.prototype, name, 0);
  decorate(Payments, name, ...[Post(name), ...decorators, decorator].filter(Boolean));
}

const { ExpressAdapter, FileInterceptor } = load('@nestjs/platform-express');
route('pay', Body());
route('echo', Body());
if (setup.uploads) route('upload', UploadedFile(), UseInterceptors(FileInterceptor('file')));
Controller()(Payments);

const adapter =
  setup.platform === 'fastify'
    ? new (load('@nestjs/platform-fastify').FastifyAdapter)()
    : new ExpressAdapter();
const root = moduleOf({ imports, controllers: [Payments] });
const app = await load('@nestjs/core').NestFactory.create(root, adapter, { logger: ['error'] });
if (setup.uploads) app.useBodyParser('json', { limit: '16mb' });
await app.listen(0, '127.0.0.1');

serve({
  port: () => app.getHttpServer().address().port,
  counters: () => ({ runs, cpuMicros: cpuMicros() }),
});
