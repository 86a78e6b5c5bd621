import { CHECKS } from './checks.js';
import { PEERS } from './peers.js';
import { PROCESS_CHECKS } from './process-checks.js';
import { STORE_CHECKS } from './store-checks.js';

const [kind, name, ...args] = process.argv.slice(2);
const checks = { ...CHECKS, ...PROCESS_CHECKS, ...STORE_CHECKS };
await (kind === 'peer' ? PEERS : checks)[name!](...args);
process.exit(0);
