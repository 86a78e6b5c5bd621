import { execSync } from 'node:child_process';
import { cpSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';

const root = join(import.meta.dirname, '..');
const npm = (command, cwd) => execSync(`npm ${command}`, { cwd, stdio: ['ignore', 2, 2] });
const changedAt = (...path) => statSync(join(...path), { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (!changedAt(root, 'node_modules')) npm('ci --ignore-scripts', root);
npm('run --silent build', root);

for (const folder of [import.meta.dirname, join(import.meta.dirname, 'nest-11')]) {
  const installedAt = changedAt(folder, 'node_modules', '.package-lock.json');
  if (installedAt < changedAt(folder, 'package-lock.json')) npm('ci', folder);
  // A copy and not a link, so that the package finds the same Nest as the peer does.
  const target = join(folder, 'node_modules', 'nestjs-idempotency-keys');
  rmSync(target, { recursive: true, force: true });
  for (const name of ['package.json', 'dist']) {
    cpSync(join(root, name), join(target, name), { recursive: true });
  }
}
