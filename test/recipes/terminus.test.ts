import { expect, it, jest } from '@jest/globals';
import { TerminusModule } from '@nestjs/terminus';
import { MemoryBackend } from 'nestjs-idempotency-keys';
import { startApp } from '../support/app.js';
import { recipe } from '../support/recipe.js';

it('is healthy with an unknown record, and unhealthy while the backend is down', async () => {
  const { HealthController } = await recipe('events.md', 'class HealthController');
  const backend = new MemoryBackend();
  const { service, url } = await startApp({
    options: { backend },
    imports: [TerminusModule],
    controllers: [HealthController],
  });
  const probe = async () => {
    const response = await fetch(`${url}/health`);
    return [response.status, ((await response.json()) as any).details.idempotency];
  };
  const down = () => Promise.reject(new Error('down'));
  await service.run({ scope: 'pay', key: 'k' }, down).catch(() => undefined);
  expect(await probe()).toMatchObject([200, { status: 'up', unknown: 1, hasLostData: false }]);
  jest.spyOn(backend, 'listLapsed').mockImplementation(down);
  expect(await probe()).toMatchObject([503, { status: 'down' }]);
});
