import { HttpStatus, RequestMethod } from '@nestjs/common';
import * as nest from '@nestjs/common/constants.js';

// The decorators of @nestjs/swagger only write. These keys read what the app wrote with them.
const PARAMETERS = 'swagger/apiParameters';
const CLASS_HEADERS = 'swagger/apiHeaders';
const RESPONSES = 'swagger/apiResponse';
const PLUGIN_METADATA = '_OPENAPI_METADATA_FACTORY';

export type RouteMethod = { prototype: object; name: string | symbol; method: Function };
type Responses = Record<string, { description: string }>;
type Parameter = { name: string; in?: string };

/** The app's own entries, on the method and its class. */
export interface Declared {
  readonly parameters: Parameter[];
  readonly responses: Responses;
  /** What decorators such as `@Headers('name')` were given. */
  readonly argumentNames: string[];
}

/** Swagger adds this only to a route that has no responses, which a guarded one no longer is. */
function defaultSuccess({ prototype, name, method }: RouteMethod): Responses {
  const isPost = Reflect.getMetadata(nest.METHOD_METADATA, method) === RequestMethod.POST;
  const status: number | undefined = Reflect.getMetadata(nest.HTTP_CODE_METADATA, method);
  return {
    // A getter, because under SWC the CLI plugin's metadata is loaded after start-up.
    get [status ?? (isPost ? HttpStatus.CREATED : HttpStatus.OK)]() {
      const type: unknown = Reflect.get(prototype.constructor, PLUGIN_METADATA)?.()[name]?.type;
      const isArray = Array.isArray(type);
      return { description: '', type: isArray ? (type[0] as unknown) : type, isArray };
    },
  };
}

/** Kept because a second app in the process may have other settings. */
const declaredOnMethod = new WeakMap<object, [Parameter[]?, Responses?]>();

/** Applies Swagger decorators to a route, in place of those that an earlier call applied. */
export function decorate(route: RouteMethod, make: (own: Declared) => MethodDecorator[]): void {
  const { prototype, name, method } = route;
  const { constructor } = prototype;
  if (!declaredOnMethod.has(method)) {
    const parameters = Reflect.getMetadata(PARAMETERS, method);
    declaredOnMethod.set(method, [parameters, Reflect.getMetadata(RESPONSES, method)]);
  }
  const [parameters = [], responses] = declaredOnMethod.get(method)!;
  const args = Reflect.getMetadata(nest.ROUTE_ARGS_METADATA, constructor, name) ?? {};
  const decorators = make({
    parameters: [...parameters, ...(Reflect.getMetadata(CLASS_HEADERS, constructor) ?? [])],
    responses: { ...Reflect.getMetadata(RESPONSES, constructor), ...responses },
    argumentNames: Object.values<{ data?: unknown }>(args)
      .map(({ data }) => data)
      .filter((data) => typeof data === 'string'),
  });
  Reflect.defineMetadata(PARAMETERS, parameters, method);
  // Releases of Swagger differ in whether a second response for one status replaces the first.
  Reflect.defineMetadata(RESPONSES, {}, method);
  for (const decorator of decorators) decorator(prototype, name, { value: method });
  const all = responses ? { ...responses } : defaultSuccess(route);
  Object.assign(all, Reflect.getMetadata(RESPONSES, method));
  Reflect.defineMetadata(RESPONSES, all, method);
}
