import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { INSTALL_SCRIPT, SCRIPT, shellIn, variablesFor, type Shell } from '../cli/shell.js';
import { newSpace } from '../faults/stores.js';
import { makeSituations, type Situations } from '../operator/situations.js';
import { describeWith } from '../support/describe-with.js';
import { HAS_REDIS, INSTALL_REDIS, sharedRedis } from '../support/redis-server.js';

const LINES = readFileSync('docs/runbook.md', 'utf8').match(/^idempotency-keys .*?(?= +#|$)/gm)!;
const isChange = (line: string) => /^\S+ (resolve|free) /.test(line);

describeWith(HAS_REDIS && SCRIPT, `${INSTALL_REDIS}; ${INSTALL_SCRIPT}`)('the runbook', () => {
  let server: Awaited<ReturnType<typeof sharedRedis>>;
  let situations: Situations;
  let shell: Shell;

  beforeAll(async () => {
    server = await sharedRedis();
    const store = { driver: 'ioredis', url: server.url, space: newSpace() } as const;
    situations = await makeSituations(store);
    shell = shellIn('ioredis', variablesFor(store));
  }, 120_000);

  afterAll(async () => {
    await situations?.stop();
    await server?.stop();
  });

  test.each(LINES.filter((line) => !isChange(line) && !line.endsWith('console')))(
    '`%s` shows the crashed payment',
    async (line) => {
      const shown = { code: 0, stdout: expect.stringContaining('POST /payments') };
      expect(await shell.sh(line)).toMatchObject(shown);
    },
  );

  test.each(LINES.filter(isChange))('`%s` is accepted, and asks first', async (line) => {
    const { id } = line.includes('--step') ? situations.stepInDoubt : situations.crashed;
    // No record here is an hour old.
    const { child, until, ended } = shell.atTerminal(line.replace('ID', id).replace('1h', '1ms'));
    await until(/\[y\/N\]/);
    child.stdin.write('n\n');
    await ended;
    expect((await situations.operator.stats()).unknown).toBe(202);
  });
});
