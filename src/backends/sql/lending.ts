import type { Body } from './transaction-adapter.js';

export function transactionEnded(): Error {
  return new Error(
    'attempt.tx was used after its transaction ended. Await all work that uses it, and nest with a savepoint, not with COMMIT or ROLLBACK.',
  );
}

/** A view of `base` in which `fields` stand in for its own. */
export function overriding<T extends object>(base: T, fields: object): T {
  return new Proxy(base, {
    get: (_, name): unknown => Reflect.get(Object.hasOwn(fields, name) ? fields : base, name),
  });
}

/** For libraries that would send a late query on a connection that somebody else now holds. */
export function lentTo<Tx extends object>(body: Body<Tx>): Body<Tx> {
  return (tx) => {
    let ended = false;
    const apply = (method: () => unknown, _self: unknown, args: unknown[]): unknown => {
      if (ended) throw transactionEnded();
      return Reflect.apply(method, tx, args);
    };
    const get = (_tx: Tx, name: PropertyKey): unknown => {
      const value: unknown = Reflect.get(tx, name);
      const isMethod = typeof value === 'function' && name !== 'constructor';
      return isMethod ? new Proxy(value, { apply }) : value;
    };
    return body(new Proxy(tx, { get })).finally(() => (ended = true));
  };
}
