// The operator's routes, as each of the app processes serves them.
import { Body, Controller, Inject, Post } from '@nestjs/common';
import { IdempotencyService, type RecordReport } from 'nestjs-idempotency-keys';
import { checkoutReply, spell } from './protocol.js';
import type { Inspection, Reply, Ruling, UnknownPage } from './protocol.js';

const ANONYMOUS = { kind: 'http', scope: '' } as const;

/** The background saves the result of the method, which a later retry turns into this reply. */
function replyFrom(result: NonNullable<RecordReport['result']>): Reply {
  if ('value' in result) return checkoutReply(201, result.value);
  if ('error' in result) {
    const { status, body } = result.error as { status: number; body: unknown };
    return checkoutReply(status, body);
  }
  const location = result.headers.location?.toString();
  return { status: result.status, location, body: result.body.toString() };
}

@Controller()
export class Operations {
  constructor(@Inject(IdempotencyService) private readonly service: IdempotencyService) {}

  @Post('inspect')
  inspect(@Body() keys: string[]): Promise<Inspection[]> {
    return Promise.all(
      keys.map(async (key): Promise<Inspection> => {
        const report = await this.service.inspect({ ...ANONYMOUS, key });
        if (!report) return { state: 'absent' };
        const { state, revision, result, steps, waitsFor } = report;
        if (result) return { state, saved: spell(replyFrom(result)) };
        return { state, revision, ...(steps && { steps }), ...(waitsFor && { waitsFor }) };
      }),
    );
  }

  @Post('unknown')
  unknown(@Body() { cursor }: { cursor?: string }): Promise<UnknownPage> {
    return this.service.listUnknown({ cursor });
  }

  @Post('resolve')
  async resolve(@Body() { reply, ...record }: Ruling): Promise<object> {
    await this.service.resolve(
      { ...ANONYMOUS, ...record },
      reply
        ? {
            status: reply.status,
            headers: { location: reply.location! },
            body: JSON.parse(reply.body),
          }
        : { free: true },
    );
    return {};
  }
}
