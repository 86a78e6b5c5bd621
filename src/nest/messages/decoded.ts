import { checkDepth, kindOf, showsNoData } from '../../core/format/data-kind.js';

/**
 * A decoder, as for Avro, gives its records a class with methods, which a fingerprint refuses for
 * fear of private state. What came over the wire is in their fields, so those stand in for them.
 */
export function decodedFields(value: unknown, depth = 0): unknown {
  if (typeof value !== 'object' || value === null) return value;
  checkDepth(depth);
  const kind = kindOf(value);
  const inner = (member: unknown): unknown => decodedFields(member, depth + 1);
  if (kind === 'array') return (value as unknown[]).map(inner);
  if (kind !== 'object' && (kind !== 'instance' || showsNoData(value))) return value;
  return Object.fromEntries(Object.entries(value).map(([name, member]) => [name, inner(member)]));
}
