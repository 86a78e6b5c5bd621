import type { GraphQLAbstractType, GraphQLLeafType, GraphQLSchema } from 'graphql';
import { checkDepth, define, kindOf, type HasToJSON } from '../../core/format/data-kind.js';
import { classNamed, typeNameOf } from '../internals/graphql-classes.js';
import type { Findings } from './field-walk.js';

// Stored format: the value's data, with these keys for what GraphQL needs besides. Each names a
// type of the schema, never a class. The value's own keys that start with `@` get a second one.
const INSTANCE_OF = '@instanceOf';
const RESOLVED_TYPE = '@resolvedType';
const LEAF = '@leaf';
/** An object that came before, by its position among all objects. Entities often refer back. */
const SAME_AS = '@sameAs';

const resolvedTypes = new WeakMap<object, string>();
const taughtSchemas = new WeakSet<GraphQLSchema>();

/** Turns a mutation's value into a tree of plain data. */
export function flatten(root: unknown, findings: Findings): unknown {
  const positions = new Map<object, number>();

  function copy(value: unknown, depth: number): unknown {
    if (typeof value !== 'object' || value === null) return value;
    checkDepth(++depth);
    const { leaf, items, fields, resolvedType } = findings.get(value) ?? {};
    if (leaf) return { [LEAF]: leaf };
    if (items || Array.isArray(value)) {
      return Array.from(items ?? (value as unknown[]), (item) => copy(item, depth));
    }
    if (positions.has(value)) return { [SAME_AS]: positions.get(value) };
    const kind = kindOf(value);
    if (kind !== 'object' && kind !== 'instance' && kind !== 'toJSON') return value;
    const data = kind === 'toJSON' ? (value as HasToJSON).toJSON() : value;
    if (data !== value && (typeof data !== 'object' || !fields)) return copy(data, depth);

    positions.set(value, positions.size);
    const instanceOf = typeNameOf(value);
    const members = { ...(data as object) };
    for (const [key, member] of fields ?? []) {
      // A method comes back with its class.
      const isMethod = typeof member === 'function' && !Object.hasOwn(value, key);
      const classHasIt = isMethod && instanceOf && key in classNamed(instanceOf)!.target.prototype;
      if (!classHasIt) define(members, key, member);
    }
    const node: Record<string, unknown> = instanceOf ? { [INSTANCE_OF]: instanceOf } : {};
    if (resolvedType) node[RESOLVED_TYPE] = resolvedType;
    for (const [key, member] of Object.entries(members)) {
      define(node, key.startsWith('@') ? `@${key}` : key, copy(member, depth));
    }
    return node;
  }
  return copy(root, 0);
}

/** An app's `resolveType` may test for a class that a stored value no longer has. */
function teachResolvedTypes(schema: GraphQLSchema): void {
  if (taughtSchemas.has(schema)) return;
  taughtSchemas.add(schema);
  for (const type of Object.values(schema.getTypeMap()) as GraphQLAbstractType[]) {
    const { resolveType } = type;
    if (!resolveType) continue;
    type.resolveType = (value, ...rest) =>
      resolvedTypes.get(value as object) ?? resolveType(value, ...rest);
  }
}

/** The reverse of `flatten`. Plain data, as an operator gives it, comes back as it is. */
export function revive(root: unknown, schema: GraphQLSchema): unknown {
  teachResolvedTypes(schema);
  const objects: object[] = [];

  function build(node: unknown): unknown {
    if (Array.isArray(node)) return node.map(build);
    if (typeof node !== 'object' || node === null || kindOf(node) !== 'object') return node;
    const { [LEAF]: leaf, [SAME_AS]: sameAs, ...tagged } = node as Record<string, unknown>;
    if (sameAs !== undefined) return objects[sameAs as number];
    if (leaf) {
      const [typeName, serialized] = leaf as [string, unknown];
      return (schema.getType(typeName) as GraphQLLeafType).parseValue(serialized);
    }

    const { [INSTANCE_OF]: instanceOf, [RESOLVED_TYPE]: resolvedType, ...members } = tagged;
    const { target = Object } = (instanceOf ? classNamed(instanceOf as string) : undefined) ?? {};
    const object = Object.create(target.prototype as object) as object;
    objects.push(object);
    for (const [key, member] of Object.entries(members)) {
      define(object, key.startsWith('@@') ? key.slice(1) : key, build(member));
    }
    if (resolvedType) {
      resolvedTypes.set(object, resolvedType as string);
      if (!('__typename' in object)) define(object, '__typename', resolvedType, false);
    }
    return object;
  }
  return build(root);
}
