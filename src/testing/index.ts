export { fakeAttempt, type FakeAttempt } from './fake-attempt.js';
