import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, it } from '@jest/globals';

function runBareApp(...brokenPackage: string[]) {
  const args = ['--import', 'tsx', 'test/transports/bare-app.ts', ...brokenPackage];
  const env = { ...process.env, TSX_TSCONFIG_PATH: 'test/tsconfig.json' };
  return promisify(execFile)(process.execPath, args, { env });
}

it('starts and guards an app that has none of the optional packages', async () => {
  const { stdout } = await runBareApp();
  expect(JSON.parse(stdout)).toEqual({ graphql: 'missing', replies: ['1', '1'] });
});

it.each(['@nestjs/swagger', 'class-transformer'])('does not start on a broken %s', (name) =>
  expect(runBareApp(name)).rejects.toThrow("Cannot find package 'its-dependency'"),
);
