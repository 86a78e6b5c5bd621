export { fakeAttempt, type FakeAttempt } from './fake-attempt.js';
export { backendContract, transactionContract, type ContractCheck } from './contract/contract.js';
