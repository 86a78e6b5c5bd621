import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from '@jest/globals';
import { describeWith } from '../../support/describe-with.js';
import { INSTALL_REDIS, REDIS_SERVER, startSentinel } from '../../support/redis-server.js';
import { inCluster, stopLater } from './topologies.js';

describeWith(REDIS_SERVER, INSTALL_REDIS)('A process with a RedisBackend', () => {
  test('ends once it has closed its own clients, although it has waited for replicas', async () => {
    const [group, cluster] = await Promise.all([startSentinel().then(stopLater), inCluster()]);
    const { master, sentinel, name } = group;
    const setup = {
      url: master.url,
      sentinelPort: sentinel.port,
      name,
      clusterPort: cluster.master.port,
    };
    const script = fileURLToPath(new URL('exiting-process.ts', import.meta.url));
    const args = ['--import', 'tsx', script, JSON.stringify(setup)];
    const output = await promisify(execFile)(process.execPath, args, { timeout: 50_000 });
    expect(output).toEqual({ stdout: 'closed\n', stderr: '' });
    for (const server of [master, cluster.master]) {
      expect(await server.command('INFO', 'commandstats')).toContain('cmdstat_wait');
    }
  }, 120_000);
});
