import type { CallHandler } from '@nestjs/common';
import { tap, type Observable } from 'rxjs';
import type { Call } from '../../core/call.js';
import { GuardedCall } from '../guarded-call.js';
import { Identifier } from '../identify.js';
import type { MessageExchange } from './message-exchange.js';

/**
 * Where every replica gets each request, all but one lose the claim, and a refusal of theirs would
 * reach the sender first. So they wait for the result. A real duplicate is refused as usual: a
 * replica knows it, since it has the earlier request too.
 */
class BroadcastIdentifier extends Identifier {
  /** Set if no other request of this replica has the record. */
  private id: string | undefined;

  constructor(
    exchange: MessageExchange,
    private readonly underWay: Set<string>,
  ) {
    super(exchange);
  }

  override async identify(): Promise<Call | undefined> {
    const call = await super.identify();
    if (!call || this.underWay.has(call.id)) return call;
    this.underWay.add((this.id = call.id));
    const policy = { ...call.policy, waitMs: Math.max(call.policy.waitMs, call.policy.maxRunMs) };
    return call.again(policy);
  }

  leave(): void {
    if (this.id !== undefined) this.underWay.delete(this.id);
  }
}

/** Serves one handler's requests. Their senders get every refusal, and decide about a retry. */
export class Requests {
  /** The ids of the records that broadcast requests are running or waiting for. */
  private readonly underWay = new Set<string>();

  intercept(exchange: MessageExchange, next: CallHandler): Observable<unknown> {
    const { delivery } = exchange;
    if (delivery.reachesEveryReplica) return this.broadcast(exchange, next);
    const reply = new GuardedCall(exchange).intercept(next);
    if (!delivery.canComeAgain) return reply;

    const settle = (): void => {
      const { outcome } = exchange;
      if (outcome !== 'ran' && outcome !== 'not-run') delivery.settle('answered');
    };
    return reply.pipe(tap({ error: settle, complete: settle }));
  }

  private broadcast(exchange: MessageExchange, next: CallHandler): Observable<unknown> {
    const identifier = new BroadcastIdentifier(exchange, this.underWay);
    // After a timeout, the handler outlasts the reply.
    const finalize = (): void =>
      void Promise.resolve(exchange.entry).then(() => identifier.leave());
    return new GuardedCall(exchange, identifier).intercept(next).pipe(tap({ finalize }));
  }
}
