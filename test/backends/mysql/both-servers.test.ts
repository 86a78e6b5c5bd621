import { describe } from '@jest/globals';
import { contractChecks } from './contract.js';
import { recordChecks } from './records.js';
import { onEachServer } from './servers.js';
import { startUpChecks } from './start-up.js';
import { transactionChecks } from './transactions.js';

// One file, because MySQL takes seconds to set up its data.
onEachServer('MysqlBackend', (site) => {
  describe('keeps the contract', () => contractChecks(site));
  describe('at start-up', () => startUpChecks(site));
  describe('with its records', () => recordChecks(site));
  describe('in a transaction', () => transactionChecks(site));
});
