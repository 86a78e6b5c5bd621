import { VersioningType, type VersioningOptions } from '@nestjs/common';
import type { HttpRequest } from './platforms.js';

function askedFor(request: HttpRequest, options: VersioningOptions): unknown {
  const { headers } = request;
  if (options.type === VersioningType.CUSTOM) return options.extractor(request);
  if (options.type === VersioningType.HEADER) return headers[options.header.toLowerCase()];
  const key = options.type === VersioningType.MEDIA_TYPE ? options.key : '';
  return headers.accept?.split(/[;,]/).map((parameter) => parameter.trim().split(key)[1]?.trim());
}

/** The version of the API in which a route answers this request, unless the path shows it. */
export function versionOf(
  request: HttpRequest,
  declared: unknown,
  options: VersioningOptions | undefined,
): string | undefined {
  if (!options || options.type === VersioningType.URI) return undefined;
  const served = declared ?? options.defaultVersion;
  if (!Array.isArray(served)) return typeof served === 'string' ? served : undefined;
  return [askedFor(request, options)].flat().find((asked) => served.includes(asked)) as string;
}
