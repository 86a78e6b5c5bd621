import { describe, expect, test } from '@jest/globals';
import { Controller, Inject, Injectable, Module, Post } from '@nestjs/common';
import { IdempotencyModule, Idempotent } from 'nestjs-idempotency-keys';
import { startApp } from '../support/app.js';

let made = 0;

@Injectable()
class Settings {
  constructor(@Inject('HEADER') private readonly header: string) {
    made++;
  }

  async createIdempotencyOptions() {
    return { header: this.header };
  }
}

@Module({ providers: [{ provide: 'HEADER', useValue: 'X-Once' }], exports: ['HEADER'] })
class HeaderModule {}

@Module({ imports: [HeaderModule], providers: [Settings], exports: [Settings] })
class SettingsModule {}

@Controller()
class Payments {
  @Post() @Idempotent() pay() {}
}

const start = async (options) =>
  startApp({
    options: false,
    imports: [IdempotencyModule.forRootAsync(options)],
    controllers: [Payments],
  });

describe('forRootAsync()', () => {
  test.each([
    ['useClass', { imports: [HeaderModule], useClass: Settings }],
    ['useExisting', { imports: [SettingsModule], useExisting: Settings }],
  ])('takes its options from one instance of the class in %s', async (_name, options) => {
    made = 0;
    const { send } = await start(options);
    const pay = () => send('/', { headers: { 'x-once': 'k' } });
    expect([await pay(), await pay(), made]).toMatchObject([
      { status: 201, replayed: false },
      { status: 201, replayed: true },
      1,
    ]);
  });

  test('checks the options that the class gives', async () => {
    class Mistaken {
      createIdempotencyOptions = () => ({ ttlMs: '1h' });
    }
    await expect(start({ useClass: Mistaken })).rejects.toThrow('ttlMs must be');
  });

  test('names the method that the class lacks', async () => {
    await expect(start({ useClass: class Empty {} })).rejects.toThrow('createIdempotencyOptions');
  });

  test('names the ways to give options when it gets none', async () => {
    await expect(start({ imports: [] })).rejects.toThrow(
      /useFactory.*useClass|useClass.*useFactory/,
    );
  });
});
