import type { Redis } from 'ioredis';
import type { RedisClientType } from 'redis';

/**
 * A second connection to one server, for commands that block. It adds no prefix to keys and does not
 * keep the process alive. It never reconnects: a WAIT that a driver sent again on a new connection
 * would confirm that connection's writes, which are none.
 */
export interface OwnConnection {
  connect(): Promise<unknown>;
  send(command: string, ...args: string[]): Promise<unknown>;
  close(): void;
}

/** The commands that an error breaks report it. */
const ignore = (): void => undefined;

export function besideIoredis(client: Redis): OwnConnection {
  const options = {
    lazyConnect: true,
    keyPrefix: '',
    retryStrategy: null,
    sentinelRetryStrategy: () => null,
    reconnectOnError: null,
    failoverDetector: false,
    maintNotifications: 'disabled',
    enableOfflineQueue: false,
    enableAutoPipelining: false,
    commandTimeout: undefined,
    socketTimeout: undefined,
    disconnectTimeout: 0,
  };
  const own = client.duplicate(options as object).on('error', ignore);
  own.on('connect', () => own.stream.unref());
  return {
    connect: () => own.connect(),
    send: (command, ...args) => own.call(command, ...args),
    close: () => own.disconnect(),
  };
}

export function besideNodeRedis(client: RedisClientType): OwnConnection {
  const options = {
    socket: { ...client.options?.socket, reconnectStrategy: false, socketTimeout: undefined },
    maintNotifications: 'disabled',
    clientSideCache: undefined,
    pingInterval: undefined,
  };
  const own = client.duplicate(options as object).on('error', ignore);
  own.unref();
  return {
    connect: () => own.connect(),
    send: (...command) => own.sendCommand(command),
    close() {
      if (own.isOpen) own.destroy();
    },
  };
}
