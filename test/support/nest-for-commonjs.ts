import { jest } from '@jest/globals';

// nestjs-cls and golevelup require() these ES modules. Node can, and Jest needs them handed over.
for (const name of [
  '@nestjs/common',
  '@nestjs/common/constants',
  '@nestjs/core',
  '@nestjs/core/injector/injector',
  '@nestjs/core/errors/exceptions/unknown-dependencies.exception',
  '@nestjs/core/helpers/external-context-creator',
  '@nestjs/core/injector/constants',
]) {
  const loaded = await import(name);
  jest.doMock(name, () => loaded);
}
