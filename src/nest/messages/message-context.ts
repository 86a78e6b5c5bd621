import type { IncomingHttpHeaders } from 'node:http';

type HeaderValues = Record<string, unknown>;

/** The methods of Nest's context classes. Each transport has a few of them. */
export interface MessageContext {
  /** Where a guard would put the caller. */
  readonly user?: unknown;
  getPattern?(): unknown;
  getTopic?(): unknown;
  getSubject?(): unknown;
  getChannel?(): unknown;
  /** RabbitMQ and Kafka. */
  getMessage?(): { headers?: HeaderValues; properties?: { headers?: HeaderValues } };
  /** MQTT. */
  getPacket?(): { properties?: { userProperties?: HeaderValues } };
  /** NATS. */
  getHeaders?(): Iterable<[string, unknown]> | undefined;
  /** Every transport, from Nest 12. */
  getMetadata?(): HeaderValues | undefined;
}

/** The transport's headers under lower-case names, as text. */
export function headersOf(context: MessageContext): IncomingHttpHeaders {
  const message = context.getMessage?.();
  const given =
    context.getHeaders?.() ??
    Object.entries(
      message?.properties?.headers ??
        message?.headers ??
        context.getPacket?.().properties?.userProperties ??
        context.getMetadata?.() ??
        {},
    );
  const headers = Object.create(null) as Record<string, string>;
  for (const [name, value] of given) {
    for (const item of [value].flat()) {
      if (item === null || item === undefined) continue;
      if (typeof item === 'object' && !ArrayBuffer.isView(item)) continue;
      const lower = name.toLowerCase();
      const text = String(item as string);
      headers[lower] = lower in headers ? `${headers[lower]},${text}` : text;
    }
  }
  return headers;
}

function withSortedKeys(_: string, value: unknown): unknown {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
}

/** A pattern as text. An object becomes JSON with its keys in order, however it was written. */
export function patternText(pattern: unknown): string {
  if (typeof pattern === 'string' && pattern.startsWith('{')) {
    try {
      return patternText(JSON.parse(pattern));
    } catch {
      return pattern;
    }
  }
  const isData = typeof pattern === 'object' && !(pattern instanceof RegExp);
  return isData ? JSON.stringify(pattern, withSortedKeys) : String(pattern as string);
}

/** What the message was sent to. It differs from the handler's pattern if that has a wildcard. */
export function subjectOf(context: MessageContext): string | undefined {
  const subject =
    context.getPattern?.() ??
    context.getTopic?.() ??
    context.getSubject?.() ??
    context.getChannel?.();
  return subject === undefined ? undefined : patternText(subject);
}
