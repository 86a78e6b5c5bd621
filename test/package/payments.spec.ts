// Runs inside a new Nest 11 app, under the Jest setup that the app came with.
import { Test } from '@nestjs/testing';
import request from 'supertest';
import { AppModule } from './app.module';
import { fakeAttempt } from './subpaths';

it('charges once', async () => {
  const module = await Test.createTestingModule({ imports: [AppModule] }).compile();
  const app = module.createNestApplication();
  await app.listen(0, '127.0.0.1');
  const pay = () =>
    request(app.getHttpServer())
      .post('/payments')
      .set('Idempotency-Key', fakeAttempt().key)
      .send({ amount: 45 });
  await pay().expect(201, { charge: 1, amount: 45 });
  await pay().expect(201, { charge: 1, amount: 45 }).expect('Idempotent-Replayed', 'true');
  await app.close();
});
