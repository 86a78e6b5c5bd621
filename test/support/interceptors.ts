import { RequestTimeoutException, UseInterceptors, UsePipes } from '@nestjs/common';
import {
  from,
  lastValueFrom,
  of,
  raceWith,
  switchMap,
  throwError,
  type Observable,
  type OperatorFunction,
} from 'rxjs';

export function piping(operator: OperatorFunction<any, unknown>) {
  return { intercept: (_context, next) => (next.handle() as Observable<unknown>).pipe(operator) };
}

/** Built on a promise, so it does not pass an unsubscription on. */
export const awaiting = {
  intercept: async (_context, next) => of(await lastValueFrom(next.handle())),
};

/** Acts on the first request as `timeout()` does, but on a signal, so that a busy machine does not matter. */
export function timeoutOn(
  signal: Promise<void>,
  answer: () => Observable<unknown> = () => throwError(() => new RequestTimeoutException()),
) {
  let requests = 0;
  const late = from(signal).pipe(switchMap(answer));
  return UseInterceptors(
    piping((handled) => (requests++ === 0 ? handled.pipe(raceWith(late)) : handled)),
  );
}

/** Adds middleware that answers the first request itself, as soon as `work` has started. */
export function timeOutOnce(work, status = 503) {
  let requests = 0;
  return (app) =>
    app.use((_request, response, next) => {
      if (requests++ === 0) void work.started.then(() => response.writeHead(status).end());
      next();
    });
}

/** Adds middleware that gives every request the same session. */
export function withSession(session) {
  return (app) => app.use((request, _response, next) => ((request.session = session), next()));
}

/** A pipe that holds each value until `work` is told to end. */
export function pausingPipe(work) {
  return UsePipes({ transform: (value) => work.run().then(() => value) });
}
