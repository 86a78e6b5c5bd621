import { describeWith } from '../support/describe-with.js';
import { HAS_RABBITMQ, INSTALL_RABBITMQ, startRabbitMq } from '../support/rabbitmq-server.js';
import { rabbitSuite } from './rabbitmq-suite.js';

describeWith(HAS_RABBITMQ, INSTALL_RABBITMQ)("a message over the system's RabbitMQ", () => {
  rabbitSuite(startRabbitMq);
});
