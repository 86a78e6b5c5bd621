export { MemoryBackend, type MemoryBackendOptions } from './backends/memory/memory-backend.js';
export { runCommands } from './cli/run-commands.js';
export type * from './core/backend.js';
export { NothingWritten, TransactionEscaped } from './core/backend.js';
export type { IdempotencyEvent, IdempotencyEventType } from './core/events.js';
export { IdempotencyProcessor } from './core/idempotency-processor.js';
export { IdempotencyStore } from './core/idempotency-store.js';
export type { CallerKind } from './core/format/identity.js';
export type { StoredForm } from './core/format/stored-form.js';
export type { Typed } from './core/format/typed.js';
export type { ListOptions, RecordPage } from './core/operator/listing.js';
export type { Resolution } from './core/operator/operator.js';
export type { IdRef, RecordRef } from './core/operator/record-ref.js';
export type { RecordReport, StepReport } from './core/operator/report.js';
export type { Stats } from './core/operator/stats.js';
export type { StepOptions } from './core/steps/step-options.js';
export type { Attempt, StepContext } from './nest/attempt.js';
export { CurrentAttempt } from './nest/current-attempt.decorator.js';
export * from './nest/exceptions.js';
export { IdempotencyInterceptor } from './nest/idempotency.interceptor.js';
export * from './nest/idempotency.module.js';
export { IdempotencyService, type BeginOutcome } from './nest/idempotency.service.js';
export { Idempotent } from './nest/idempotent.decorator.js';
export { IdempotentMethod } from './nest/methods/idempotent-method.decorator.js';
export type { IdempotentMethodOptions } from './nest/methods/method-options.js';
export { bullMqErrorHandler, rabbitErrorHandler } from './nest/methods/redelivery.js';
export type {
  IdempotencyModuleOptions,
  IdempotentCall,
  IdempotentOptions,
} from './nest/options.js';
export { Resumable, type ResumableOptions } from './nest/resumable.decorator.js';
