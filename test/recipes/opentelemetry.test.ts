import { afterEach, expect, it } from '@jest/globals';
import { metrics } from '@opentelemetry/api';
import { MeterProvider, MetricReader, type Histogram } from '@opentelemetry/sdk-metrics';
import { startApp } from '../support/app.js';
import { recipe } from '../support/recipe.js';

class OnDemandReader extends MetricReader {
  protected async onShutdown() {}
  protected async onForceFlush() {}
}

afterEach(() => metrics.disable());

it('counts and times each outcome as an OpenTelemetry metric', async () => {
  const reader = new OnDemandReader();
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  const { IdempotencyMetrics } = await recipe('events.md', 'class IdempotencyMetrics');
  const { service } = await startApp({ providers: [IdempotencyMetrics] });

  const startedAt = performance.now();
  for (const payload of [1, 1, 1, 2]) {
    await service.run({ scope: 'mail', key: 'k', payload }, () => 'sent').catch(() => undefined);
  }
  const elapsedSeconds = (performance.now() - startedAt) / 1000;

  const [metric] = (await reader.collect()).resourceMetrics.scopeMetrics[0]!.metrics;
  expect(metric!.descriptor).toMatchObject({ name: 'idempotency.duration', unit: 's' });
  const points = metric!.dataPoints.map(({ attributes, value }) => ({
    attributes,
    ...(value as Histogram),
  }));
  expect(points.map(({ attributes, count }) => [attributes, count])).toEqual(
    Object.entries({ ran: 1, replayed: 2, mismatch: 1 }).map(([type, count]) => [
      { 'idempotency.event': type, 'idempotency.kind': 'service' },
      count,
    ]),
  );
  expect(points[0]!.sum).toBeGreaterThan(0);
  expect(points[0]!.sum).toBeLessThan(elapsedSeconds);
});

it('labels counters and gauges by handler, and brings a gauge back to 0', async () => {
  const reader = new OnDemandReader();
  metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  const { IdempotencyMetrics } = await recipe('events.md', 'class IdempotencyMetrics');
  const { service } = await startApp({ providers: [IdempotencyMetrics] });
  const pointsOf = async (name: string) =>
    (await reader.collect()).resourceMetrics.scopeMetrics[0]!.metrics.find(
      ({ descriptor }) => descriptor.name === name,
    )!.dataPoints.map(({ attributes, value }) => [...Object.values(attributes), value]);

  const fail = () => Promise.reject(new Error('down'));
  for (const key of [1, 2]) await service.run({ scope: 'pay', key }, fail).catch(() => undefined);
  expect(await pointsOf('idempotency.events')).toEqual([['unknown', 'pay', 2]]);
  expect(await pointsOf('idempotency.unknown')).toEqual([['pay', 2]]);
  expect(await pointsOf('idempotency.unknown.oldest')).toEqual([['pay', expect.any(Number)]]);

  for (const record of (await service.listUnknown()).records) {
    await service.resolve(record, { free: true });
  }
  expect(await pointsOf('idempotency.unknown')).toEqual([['pay', 0]]);
});
