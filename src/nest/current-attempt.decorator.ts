import { ATTEMPT_POSITIONS, attemptPositionsOf } from './decorating.js';

/** Passes the `Attempt` to a method under `@Idempotent()` or `@IdempotentMethod()`. */
export function CurrentAttempt(): ParameterDecorator {
  // Not createParamDecorator: its value goes through the app's pipes, which may clone it.
  return (prototype, name, position) => {
    const positions = attemptPositionsOf(prototype, name!);
    Reflect.defineMetadata(ATTEMPT_POSITIONS, [...positions, position], prototype, name!);
  };
}
