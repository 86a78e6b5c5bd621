import { IdempotencyConsoleModule } from 'nestjs-idempotency-keys/console';
import { startApp, type AppSetup } from '../support/app.js';
import { send } from '../support/client.js';

export const ANYONE = { canActivate: () => true };

/** An app with the console at `/ops`. */
export async function startConsole({ imports = [], ...setup }: AppSetup = {}, guards = [ANYONE]) {
  const app = await startApp({
    ...setup,
    imports: [IdempotencyConsoleModule.forRoot({ path: 'ops', guards }), ...imports],
  });
  return { ...app, address: `${app.url}/ops` };
}

/** One call, as the page makes it. */
export const call = (address: string, name: string, input: object, headers = {}) =>
  send(address, { body: { name, input }, headers });

export function freeing({ id, revision }: { id: string; revision: string }) {
  return { targets: [{ id, revision }], change: { free: true } };
}
