import { homedir } from 'node:os';
import { join } from 'node:path';

/** A path in the folder into which `.ci/run` installs what comes from conda-forge. */
export function toolPath(path: string) {
  const cache = process.env.XDG_CACHE_HOME || join(homedir(), '.cache');
  return join(cache, 'nestjs-idempotency-keys', path);
}
