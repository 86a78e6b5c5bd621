import type { IncomingMessage } from 'node:http';
import { Injectable, type CanActivate, type ExecutionContext } from '@nestjs/common';

const LOOPBACK_ADDRESS = /^((::ffff:)?127\.0\.0\.1|::1)$/;
const LOOPBACK_HOST = /^(127\.0\.0\.1|localhost|\[::1\])(:\d+)?$/;

/**
 * Lets in a browser on this machine, which suits a demo. A real app checks for an operator's
 * sign-in, since behind a proxy every request may look local.
 */
@Injectable()
export class LocalGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    const { socket, headers } = context.switchToHttp().getRequest<IncomingMessage>();
    // The host too, because another site can point its own name at this machine.
    return (
      LOOPBACK_ADDRESS.test(socket.remoteAddress ?? '') && LOOPBACK_HOST.test(headers.host ?? '')
    );
  }
}
