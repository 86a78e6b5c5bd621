export { fakeAttempt, type FakeAttempt } from './fake-attempt.js';
export { backendContract, transactionContract, type ContractCheck } from './contract/contract.js';
export { crashEverywhere, type CrashingRun } from './crash-everywhere.js';
export { TestBackend, type OnCommit, type TestBackendOptions } from './test-backend.js';
