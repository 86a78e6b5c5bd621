import { expect, it } from '@jest/globals';
import { describeWith } from '../support/describe-with.js';
import { eventually } from '../support/eventually.js';
import { broadcastSuite } from './broadcast-suite.js';
import { INSTALL_MOSQUITTO, MOSQUITTO, startMosquitto, useBroker } from './brokers.js';
import { eventSuite, unacknowledgedSuite } from './event-suite.js';
import { EVENT, startListener } from './listeners.js';
import { sharedSuite } from './shared-suite.js';
import { messageWire } from './wires.js';

describeWith(MOSQUITTO, INSTALL_MOSQUITTO)('a message over MQTT', () => {
  const address = useBroker(startMosquitto);
  sharedSuite(messageWire(address));
  eventSuite(address);
  unacknowledgedSuite(address);
  broadcastSuite(address);

  it.each([
    ['reports the second as dropped', {}, 'dropped'],
    [
      'runs both if the topic is the scope',
      { scope: (context) => context.switchToRpc().getContext().getTopic() },
      'ran',
    ],
  ])('with equal events from two devices, %s', async (_name, route, last) => {
    const { emit, events } = await startListener(address(), undefined, {
      pattern: 'dev/+/up',
      route,
    });
    await emit(EVENT, 'dev/1/up');
    await eventually(() => expect(events).toEqual(['ran']));
    await emit(EVENT, 'dev/2/up');
    await eventually(() => expect(events.slice(1).at(-1)).toBe(last));
  });

  it('needs no consumer in a shared subscription', async () => {
    const { emit, events } = await startListener(address(), undefined, {
      pattern: '$share/billing/paid',
      options: { consumer: undefined },
    });
    await emit();
    await eventually(() => expect(events).toEqual(['ran']));
  });
});
