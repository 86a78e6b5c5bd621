import { describeWith } from '../support/describe-with.js';
import { INSTALL_REDIS, REDIS_SERVER } from '../support/redis-server.js';
import { broadcastSuite } from './broadcast-suite.js';
import { startRedisBroker, useBroker } from './brokers.js';
import { eventSuite, unacknowledgedSuite } from './event-suite.js';
import { sharedSuite } from './shared-suite.js';
import { messageWire } from './wires.js';

describeWith(REDIS_SERVER, INSTALL_REDIS)('a message over the Redis transport', () => {
  const address = useBroker(startRedisBroker);
  sharedSuite(messageWire(address));
  eventSuite(address);
  unacknowledgedSuite(address);
  broadcastSuite(address);
});
