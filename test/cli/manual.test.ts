import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { makeSituations } from '../operator/situations.js';
import { describeWith } from '../support/describe-with.js';
import { INSTALL_POSTGRES, POSTGRES, startPostgres } from '../support/postgres-server.js';
import { INSTALL_REDIS, REDIS_SERVER, startRedis } from '../support/redis-server.js';
import { INSTALL_SCRIPT, SCRIPT, shellIn, type Shell } from './shell.js';

const BLOCKS = readFileSync('docs/command.md', 'utf8').matchAll(/^```(sh|console)\n(.*?)^```/gms);

/** Leaves out what differs from run to run: ages, ports, revisions and a terminal's own bytes. */
const steady = (screen: string) =>
  screen
    .replaceAll('\r\n', '\n')
    .replaceAll(/(\d+[dhm] )?\b\d+[hms]\b/g, 'AGE')
    .replaceAll(/redis:\/\/\S+/g, 'URL')
    .replaceAll(/^Revision .*/gm, 'Revision')
    .replaceAll(/ +/g, ' ');

async function replay(shell: Shell, transcript: string) {
  for (const [, line, screen] of transcript.matchAll(/^\$ (.*)\n((?:(?!\$ ).*\n)*)/gm)) {
    const { child, until, ended } = shell.atTerminal(line!);
    if (screen!.includes('[y/N] y')) await until(/\[y\/N\] /).then(() => child.stdin.write('y\n'));
    const { code, stdout } = await ended;
    expect([line, code, steady(stdout)]).toEqual([line, 0, steady(screen!)]);
  }
}

describeWith(
  REDIS_SERVER && POSTGRES && SCRIPT,
  [INSTALL_REDIS, INSTALL_POSTGRES, INSTALL_SCRIPT].join('; '),
)('the page on the command', () => {
  test('its examples run in order, print what it shows, and settle every situation', async () => {
    const [redis, postgres] = await Promise.all([startRedis(), startPostgres()]);
    const shop = await makeSituations({ driver: 'ioredis', url: redis.url, space: 'idempotency' });
    try {
      const variables = {
        IDEMPOTENCY_URL: redis.url,
        REDIS_URL: redis.url,
        DATABASE_URL: postgres.url,
        npm_config_offline: 'true',
        npm_config_progress: 'false',
        npm_config_update_notifier: 'false',
      };
      for (const [, language, block] of BLOCKS) {
        const shell = shellIn(block!.includes('DATABASE_URL') ? 'pg' : 'ioredis', variables);
        if (language === 'console') await replay(shell, block!);
        else expect({ block, ...(await shell.sh(`set -e\n${block}`)) }).toMatchObject({ code: 0 });
      }
      const calls = [shop.crashed, shop.stepInDoubt, shop.crowd[0]!, shop.wrongReply];
      expect(await Promise.all(calls.map((call) => call.retry()))).toMatchObject([
        { status: 201, json: { id: 7 } },
        { status: 201, json: { charge: { id: 'ch_1' } } },
        { status: 202, json: { queued: true } },
        { status: 200, text: '' },
      ]);
    } finally {
      await shop.stop();
      await Promise.all([redis.stop(), postgres.stop()]);
    }
  });
});
