import { execSync } from 'node:child_process';
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { copyPackage, FOLDERS } from './packages.js';

const root = join(import.meta.dirname, '..');
const npm = (command, cwd) => execSync(`npm ${command}`, { cwd, stdio: ['ignore', 2, 2] });
const changedAt = (...path) => statSync(join(...path), { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (!changedAt(root, 'node_modules')) npm('ci --ignore-scripts', root);
npm('run --silent build', root);

for (const folder of FOLDERS) {
  const installedAt = changedAt(folder, 'node_modules', '.package-lock.json');
  if (installedAt < changedAt(folder, 'package-lock.json')) npm('ci', folder);
}
copyPackage(root, 'nestjs-idempotency-keys');
