import { Catch, type ArgumentsHost, type ExecutionContext } from '@nestjs/common';
import { BaseExceptionFilter } from '@nestjs/core';
import { catchError, concatMap, defer, lastValueFrom, map, of, retry, tap } from 'rxjs';
import { piping } from './interceptors.js';

/** An interceptor that does something before it calls the handler. */
export function before(act: (context: ExecutionContext) => unknown) {
  return { intercept: (context, next) => (act(context), next.handle()) };
}

/** An interceptor that notes each call that it enters, and each value and error that it sees. */
export function auditor() {
  const rows: unknown[] = [];
  const note = (row) => rows.push(row);
  return {
    rows,
    intercept: (_context, next) => (
      note('entered'),
      next.handle().pipe(tap({ next: note, error: () => note('failed') }))
    ),
  };
}

/** An interceptor that answers any error by queueing a job. */
export function queueingFallback() {
  const jobs: unknown[] = [];
  return { jobs, ...piping(catchError((error) => of({ id: 100 + jobs.push(error) }))) };
}

export function failingAfterwards(error: unknown) {
  return piping(concatMap(() => Promise.reject(error)));
}

/** An interceptor whose async `map()` emits a rejected promise, where others would emit an error. */
export function rejectingAfterwards(error: unknown) {
  return piping(map(() => Promise.reject(error)));
}

/** An interceptor that answers at once, and leaves the handler to the background. */
export function accepting(answer: object) {
  return { intercept: (_context, next) => (next.handle().subscribe(), of(answer)) };
}

/** A timeout that never unsubscribes from the handler. It acts on the first call, on a signal. */
export function racing(signal: Promise<void>, answer: () => unknown) {
  let calls = 0;
  return {
    intercept: async (_context, next) => {
      const deadlines = calls++ === 0 ? [signal.then(answer)] : [];
      return of(await Promise.race([lastValueFrom(next.handle()), ...deadlines]));
    },
  };
}

/** The ways in which an interceptor calls the handler once more when `commit` throws. */
export const RETRYING: [string, (commit: () => unknown) => object][] = [
  [
    'a loop',
    (commit) => ({
      intercept: async (_context, next) => {
        const once = async () => {
          const value = await lastValueFrom(next.handle());
          await commit();
          return of(value);
        };
        return once().catch(once);
      },
    }),
  ],
  [
    'retry()',
    (commit) => ({
      intercept: (_context, next) =>
        defer(() => next.handle()).pipe(
          concatMap(async (value) => (await commit(), value)),
          retry(1),
        ),
    }),
  ],
];

/** A table whose first commit fails, and loses what was written before it. */
export function conflictingTable() {
  const rows: number[] = [];
  const written: number[] = [];
  let commits = 0;
  return {
    rows,
    write: (row: number) => written.push(row),
    commit: () => {
      const pending = written.splice(0);
      if (commits++ === 0) throw Object.assign(new Error('could not serialize'), { code: '40001' });
      rows.push(...pending);
    },
  };
}

/** An HTTP exception filter that notes what it catches, and answers as Nest does. */
export function notingFilter() {
  const caught: any[] = [];
  @Catch()
  class Noting extends BaseExceptionFilter {
    override catch(error, host: ArgumentsHost) {
      caught.push(error);
      super.catch(error, host);
    }
  }
  return { caught, configure: (app) => app.useGlobalFilters(new Noting(app.getHttpAdapter())) };
}
