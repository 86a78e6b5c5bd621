import { availableParallelism } from 'node:os';

// Fastify's CommonJS packages require() these ES modules, which Jest cannot do before Node 24.9.
const REQUIRED_ES_MODULES = 'path-to-regexp|cookie|content-disposition';

export default {
  roots: ['<rootDir>/test'],
  testMatch: ['**/*.test.ts'],
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.[jt]s$': ['ts-jest', { useESM: true, tsconfig: 'test/tsconfig.json' }] },
  transformIgnorePatterns: [
    `/node_modules/(?!(.*/node_modules/)?(${REQUIRED_ES_MODULES})/)`,
    '<rootDir>/dist/',
  ],
  moduleNameMapper: {
    '^nestjs-idempotency-keys$': '<rootDir>/src/index.ts',
    '^nestjs-idempotency-keys/(redis|postgres|mysql|sqlite|mongodb)$':
      '<rootDir>/src/backends/$1/index.ts',
    '^nestjs-idempotency-keys/(client|console|testing)$': '<rootDir>/src/$1/index.ts',
    '^(\\.{1,2}/.*)\\.js$': ['$1.js', '$1.ts'],
  },
  // The tests mostly wait for servers and leases, so even two cores are best shared by three.
  maxWorkers: Math.max(3, availableParallelism() - 1),
  // A worker keeps the modules of every file that it has run.
  workerIdleMemoryLimit: '1GB',
  testTimeout: 60_000,
  testResultsProcessor: '<rootDir>/test/support/closing-line.cjs',
};
