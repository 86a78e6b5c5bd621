import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { connect } from '@nats-io/transport-node';
import { Transport } from '@nestjs/microservices';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { findProgram, freePort } from '../support/programs.js';
import { sharedSuite } from './shared-suite.js';
import { closeLater, messageWire, startMicroservice } from './wires.js';

const SERVER = findProgram('nats-server');

describeWith(SERVER, 'apt-get install nats-server')('a message over NATS', () => {
  /** Each app gets a broker of its own, since all apps of a test listen to one subject. */
  async function broker() {
    const port = await freePort();
    const server = spawn(SERVER!, ['-a', '127.0.0.1', '-p', String(port)], { stdio: 'ignore' });
    closeLater({ close: () => server.kill('SIGKILL') && once(server, 'exit') });
    const options = { servers: [`127.0.0.1:${port}`] };
    await eventually(async () => (await connect(options)).close());
    return { transport: Transport.NATS, options };
  }

  sharedSuite({
    ...messageWire(broker),
    async start(handlers, setup) {
      const { app, service, ask } = await startMicroservice(await broker(), {
        ...setup,
        controllers: [handlers],
      });
      // The broker must have the subscription before the first message.
      await app.unwrap<any>().flush();
      return { service, pay: (input) => ask('pay', input) };
    },
  });
});
