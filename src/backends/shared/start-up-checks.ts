import type { BackendContext } from '../../core/backend.js';

/** For a setting that can lose records: it stops the start-up in production, and is logged elsewhere. */
export function objectTo(risk: string, { production, warn }: BackendContext): void {
  if (production) throw new Error(risk);
  warn(`${risk} In production, this stops the start-up.`);
}

/** Throws if `subject`, such as a table, has a schema that only a later release can work on. */
export function checkSchemaVersion(subject: string, found: number, known: number): void {
  if (found > known) {
    throw new Error(
      `${subject} has schema version ${found}, and this release knows up to ${known}. Upgrade nestjs-idempotency-keys.`,
    );
  }
}
