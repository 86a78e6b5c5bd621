// What Nest's decorators write on a handler. If a key changes, a guarded handler passes for one
// that serves nothing, and the start-up fails.
import { RequestMethod } from '@nestjs/common';
import * as keys from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';

const RESOLVER_TYPE = 'graphql:resolver_type';
const FIELD_RESOLVER = 'graphql:resolve_property';
const PATTERNS = 'microservices:pattern';
const HANDLER_TYPE = 'microservices:handler_type';
const EVENT_HANDLER = 2;

function read<Value>(key: string, target: object): Value | undefined {
  return Reflect.getMetadata(key, target) as Value | undefined;
}

/** Such as `POST`, or `ALL`. */
export function httpMethodOf(method: object): string | undefined {
  return RequestMethod[read<RequestMethod>(keys.METHOD_METADATA, method)!];
}

export function hasDecorator(name: 'SSE' | 'RENDER', method: object): boolean {
  return Reflect.hasMetadata(name === 'SSE' ? keys.SSE_METADATA : keys.RENDER_METADATA, method);
}

export function declaredVersionOf(prototype: object, method: object): unknown {
  return read(keys.VERSION_METADATA, method) ?? read(keys.VERSION_METADATA, prototype.constructor);
}

export function interceptorsOn(method: object): readonly unknown[] {
  return read(keys.INTERCEPTORS_METADATA, method) ?? [];
}

/** The positions of a method's decorated parameters, on any transport, by `type:position`. */
export function parametersOf(prototype: object, name: string | symbol): [string, number][] {
  const all = Reflect.getMetadata(keys.ROUTE_ARGS_METADATA, prototype.constructor, name) as
    Record<string, { index: number }> | undefined;
  return Object.entries(all ?? {}).map(([type, { index }]) => [type, index]);
}

/** Whether the handler takes `@Res()` or `@Next()` without passthrough, and so answers itself. */
export function sendsForItself(prototype: object, name: string | symbol): boolean {
  const types = parametersOf(prototype, name).map(([type]) => Number.parseInt(type));
  return (
    (types.includes(RouteParamtypes.RESPONSE) || types.includes(RouteParamtypes.NEXT)) &&
    !Reflect.getMetadata(keys.RESPONSE_PASSTHROUGH_METADATA, prototype.constructor, name)
  );
}

export function resolverRoleOf(method: object): 'writes' | 'reads' | undefined {
  if (Reflect.hasMetadata(FIELD_RESOLVER, method)) return 'reads';
  if (read(RESOLVER_TYPE, method) === 'Mutation') return 'writes';
  return Reflect.hasMetadata(RESOLVER_TYPE, method) ? 'reads' : undefined;
}

export function messageHandlerOf(
  method: object,
): { patterns: unknown[]; isEvent: boolean } | undefined {
  const [patterns, type] = [read<unknown[]>(PATTERNS, method), read<number>(HANDLER_TYPE, method)];
  return patterns && type !== undefined ? { patterns, isEvent: type === EVENT_HANDLER } : undefined;
}
