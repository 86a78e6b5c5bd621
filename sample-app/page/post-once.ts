import ky, { HTTPError, type Options, type ResponsePromise } from 'ky';

const TRY_AGAIN = [408, 409, 429, 500, 502, 503, 504];

/** Posts `json`, and repeats it under the same key until there is an answer. */
export function postOnce<Reply>(
  url: string,
  key: string,
  json: unknown,
  options: Options = {},
): ResponsePromise<Reply> {
  return ky.create(options).post<Reply>(url, {
    json,
    headers: { 'Idempotency-Key': key },
    retry: {
      limit: 5,
      methods: ['post'],
      statusCodes: TRY_AGAIN,
      afterStatusCodes: TRY_AGAIN,
      retryOnTimeout: true,
      // A replay is final, whatever its status. `undefined` leaves the rest to the lists above.
      shouldRetry: ({ error }) =>
        error instanceof HTTPError && error.response.headers.has('Idempotent-Replayed')
          ? false
          : undefined,
    },
  });
}
