import { execFile } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';

const USES = `
import { IdempotentMethod, type Attempt, type IdempotencyService } from 'nestjs-idempotency-keys';
import { of } from 'rxjs';

type Id = string & { __brand: 'id' };
type JsonValue = string | number | boolean | null | JsonObject | JsonArray;
type JsonObject = { [Key in string]?: JsonValue };
interface JsonArray extends Array<JsonValue> {}
interface Booking { slot: string; at: Date }
declare const id: Id, json: JsonValue, booking: Booking, flag: boolean;

export async function uses({ step }: Attempt) {
  const row: { id: Id; details: JsonValue; at: Date } = await step('a', async () => ({ id, details: json, at: new Date() }));
  const last: number = await step('b', () => of(1, 2));
  const found: Booking = await step('c', async () => booking, { lookup: async () => (flag ? booking : null) });
  await step('d', () => of(booking), { lookup: () => of(flag ? booking : undefined) });
  await step('e', async () => undefined, { lookup: () => flag || undefined });
  // @ts-expect-error A lookup gives what the work gives.
  await step('f', () => booking, { lookup: () => [1] });
  // @ts-expect-error A step that may be skipped may give nothing.
  const maybe: number = await step('g', () => 1, { onUnknown: flag ? 'skip' : 'rerun' });
  return [row, last, found, maybe];
}

class User { name = ''; greet() { return this.name; } }

export async function classes({ step }: Attempt, service: IdempotencyService) {
  const call = { scope: 's', key: 'k', type: User };
  const one: User = await service.run(call, async () => ({ name: 'Ada' }));
  const many: User[] = await service.run(call, () => [new User()]);
  const stepped: User[] = await step('a', () => of([new User()]), { type: User });
  // @ts-expect-error Work that may give null still may.
  const found: User = await service.run(call, () => (flag ? one : null));
  // @ts-expect-error So may a step that may be skipped.
  const maybe: User = await step('b', () => one, { type: User, onUnknown: 'skip' });
  // @ts-expect-error Without a type there are no methods.
  (await service.run({ scope: 's', key: 'k' }, () => one)).greet();
  return [many, stepped, found, maybe];
}

export class Users {
  @IdempotentMethod({ scope: 's', key: (user: User) => user.name, type: User })
  async add(user: User): Promise<User> { return user; }
  // @ts-expect-error The method will return a promise, and must say so.
  @IdempotentMethod({ scope: 's', key: () => 1 })
  count(): number { return 1; }
}
`;

test('steps, calls and methods have the types of their work', async () => {
  const folder = 'build/step-types';
  mkdirSync(folder, { recursive: true });
  writeFileSync(`${folder}/uses.ts`, USES);
  const config = {
    extends: '../../tsconfig.json',
    compilerOptions: { rootDir: '../..' },
    include: ['*.ts'],
  };
  writeFileSync(`${folder}/tsconfig.json`, JSON.stringify(config));
  const result = await new Promise((done) =>
    execFile(process.execPath, ['node_modules/typescript/bin/tsc', '-p', folder], (error, output) =>
      done({ failed: !!error, output }),
    ),
  );
  expect(result).toEqual({ failed: false, output: '' });
});
