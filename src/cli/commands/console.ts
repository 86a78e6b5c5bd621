import { once } from 'node:events';
import { messageOf } from '../../core/events.js';
import type { Command } from '../command.js';
import { warnOfMissingKey } from '../encryption-keys.js';
import { Failure } from '../failure.js';
import { print, printJson, tell } from '../terminal.js';

export const webConsole: Command = {
  usage: ['console --url URL [--port PORT]'],
  about: `Serves the console on 127.0.0.1 until Ctrl+C, and prints its address. Whoever
has that whole address can change records. Each change is logged here.`,
  options: ['port'],
  examples: ['console --url redis://localhost', 'console --url "$DATABASE_URL" --port 4100'],
  async run(args, session) {
    const port = args.wholeNumber('port', 0, 65_535) ?? 0;
    const operator = await session.open();
    await session.checkEmptiness();
    await warnOfMissingKey(operator);
    const { serveConsole } = await import('../../console/standalone.js');
    const log = (line: string): void => void tell(line);
    const server = await serveConsole(operator, { port, log }).catch((error: unknown) => {
      throw new Failure('failed', `${messageOf(error)}. Choose another --port, or leave it out.`);
    });
    const stopped = Promise.race([once(process, 'SIGINT'), once(process, 'SIGTERM')]);
    const { url } = server;
    await tell(`The console for ${session.place}, until Ctrl+C:`);
    await (args.has('json') ? printJson([{ url }]) : print([url]));
    await stopped;
    await server.close();
  },
};
