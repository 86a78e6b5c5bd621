export default {
  roots: ['<rootDir>/test'],
  testMatch: ['**/*.test.ts'],
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.ts$': ['ts-jest', { useESM: true, tsconfig: 'test/tsconfig.json' }] },
  moduleNameMapper: {
    '^nestjs-idempotency-keys$': '<rootDir>/src/index.ts',
    '^nestjs-idempotency-keys/(redis|postgres)$': '<rootDir>/src/backends/$1/index.ts',
    '^nestjs-idempotency-keys/testing$': '<rootDir>/src/testing/index.ts',
    '^(\\.{1,2}/.*)\\.js$': ['$1.js', '$1.ts'],
  },
  testTimeout: 60_000,
  testResultsProcessor: '<rootDir>/test/support/closing-line.cjs',
};
