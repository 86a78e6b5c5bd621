import type { IdempotencyBackend } from '../core/backend.js';
import type { TestBackend } from './test-backend.js';

const forEver = (): Promise<never> => new Promise(() => undefined);

/** A process that dies at one point: before or after one of its writes. */
export class Mortal {
  /** Where it died, in words. Unset if its work ended first. */
  place: string | undefined;
  pointsPassed = 0;
  private onDeath!: () => void;
  readonly died = new Promise<void>((resolve) => (this.onDeath = resolve));

  constructor(readonly point: number) {}

  /** The backend as the first process sees it. Once that process has died, its writes never return. */
  viewOf(backend: TestBackend): IdempotencyBackend {
    return {
      inProcess: true,
      read: (id) => backend.read(id),
      listLapsed: (...args) => backend.listLapsed(...args),
      renew: (...args) => (this.place ? forEver() : backend.renew(...args)),
      claim: (...args) => this.write('the claim', () => backend.claim(...args)),
      append: (...args) => this.write('a write of steps', () => backend.append(...args)),
      finish: (...args) => this.write('the save of the result', () => backend.finish(...args)),
      release: (...args) => this.write('the release of the key', () => backend.release(...args)),
      takeOver: (...args) => backend.takeOver(...args),
      resolve: (...args) => backend.resolve(...args),
      transactions: {
        ...backend.transactions,
        run: async (isolation, body) => {
          await backend.transactions.run(isolation, async (open) => {
            await body(open);
            await this.pass('before a commit');
          });
          await this.pass('after a commit');
        },
      },
    };
  }

  private async write<T>(what: string, write: () => Promise<T>): Promise<T> {
    await this.pass(`before ${what}`);
    const answer = await write();
    await this.pass(`after ${what}`);
    return answer;
  }

  private async pass(place: string): Promise<void> {
    if (this.pointsPassed++ < this.point) return;
    this.place ??= place;
    this.onDeath();
    return forEver();
  }
}
