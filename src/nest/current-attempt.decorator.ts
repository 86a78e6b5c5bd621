import { ATTEMPT_POSITIONS } from './guarded-handler.js';

/** Passes the `Attempt` to a handler under `@Idempotent()`. */
export function CurrentAttempt(): ParameterDecorator {
  // Not createParamDecorator: its value goes through the app's pipes, which may clone it.
  return (prototype, name, position) => {
    const positions = (Reflect.getOwnMetadata(ATTEMPT_POSITIONS, prototype, name!) ??
      []) as number[];
    Reflect.defineMetadata(ATTEMPT_POSITIONS, [...positions, position], prototype, name!);
  };
}
