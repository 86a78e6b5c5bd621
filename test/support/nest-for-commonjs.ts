import { jest } from '@jest/globals';

// nestjs-cls require()s these ES modules. Node can do that, and Jest needs them handed over.
for (const name of [
  '@nestjs/common',
  '@nestjs/core',
  '@nestjs/core/injector/injector',
  '@nestjs/core/errors/exceptions/unknown-dependencies.exception',
]) {
  const loaded = await import(name);
  jest.doMock(name, () => loaded);
}
