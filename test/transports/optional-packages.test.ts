import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, it } from '@jest/globals';

it('starts and guards an app that has no GraphQL, microservice or OpenAPI package', async () => {
  const args = ['--import', 'tsx', 'test/transports/bare-app.ts'];
  const env = { ...process.env, TSX_TSCONFIG_PATH: 'test/tsconfig.json' };
  const { stdout } = await promisify(execFile)(process.execPath, args, { env });
  expect(JSON.parse(stdout)).toEqual({ graphql: 'missing', replies: ['1', '1'] });
});
