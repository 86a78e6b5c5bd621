import { describe, expect, it } from '@jest/globals';
import { IdempotencyProcessor } from '../../src/core/idempotency-processor.js';

describe('IdempotencyProcessor', () => {
  it('starts once, and checks the payload before the state', () => {
    const processor = new IdempotencyProcessor();
    expect(processor.begin('k1', 'A')).toBe('k1: START');
    expect(processor.begin('k1', 'B')).toBe('k1: 422 PAYLOAD_MISMATCH');
    expect(processor.begin('k1', 'A')).toBe('k1: 409 IN_PROGRESS');
    expect(processor.complete('k1', 'paid')).toBe('k1: 201 DONE paid');
    expect(processor.begin('k1', 'B')).toBe('k1: 422 PAYLOAD_MISMATCH');
    expect(processor.begin('k1', 'A')).toBe('k1: 200 CACHED paid');
  });

  it('completes a record that is done already, with the new response', () => {
    const processor = new IdempotencyProcessor();
    processor.begin('k1', 'A');
    processor.complete('k1', 'first');
    expect(processor.complete('k1', '')).toBe('k1: 201 DONE ');
    expect(processor.begin('k1', 'A')).toBe('k1: 200 CACHED ');
  });

  it('makes no record when it completes a key that never began', () => {
    const processor = new IdempotencyProcessor();
    expect(processor.complete('k1', 'paid')).toBe('k1: 500 NO_RECORD');
    expect(processor.begin('k1', 'A')).toBe('k1: START');
  });

  it('compares the content that a payload had at the time', () => {
    const processor = new IdempotencyProcessor();
    const payload = { amount: 45, to: 'shop' };
    processor.begin('k1', payload);
    payload.amount = 99;
    expect(processor.begin('k1', payload)).toBe('k1: 422 PAYLOAD_MISMATCH');
    expect(processor.begin('k1', { to: 'shop', amount: 45 })).toBe('k1: 409 IN_PROGRESS');
  });

  it('names what is wrong with an argument, and changes nothing', () => {
    const processor = new IdempotencyProcessor();
    expect(() => processor.begin(undefined as any, 'A')).toThrow('key must be text');
    expect(() => processor.begin('k1', () => 1)).toThrow(/the payload .*function/);
    expect(processor.begin('k1', 'A')).toBe('k1: START');
    expect(() => processor.complete('k1', undefined as any)).toThrow('response must be text');
    expect(processor.begin('k1', 'A')).toBe('k1: 409 IN_PROGRESS');
  });
});
