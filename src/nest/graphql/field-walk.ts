import { types } from 'node:util';
import type {
  FieldNode,
  GraphQLAbstractType,
  GraphQLLeafType,
  GraphQLObjectType,
  GraphQLOutputType,
  GraphQLResolveInfo,
  SelectionNode,
} from 'graphql';
import { isPlain } from '../../core/format/data-kind.js';
import { encodeValue } from '../../core/format/stored-form.js';
import { propertyOf } from '../internals/graphql-classes.js';

/** What GraphQL would read from an object, and a copy of its own properties would lose. */
export interface Finding {
  /** The member of a union or interface that it resolves to. */
  resolvedType?: string | undefined;
  /** Its selected fields, which may come from getters and promises. */
  fields?: Map<string, unknown>;
  /** The items of a collection that is not an array. */
  items?: unknown[];
  /** A scalar or enum, as it goes on the wire. */
  leaf?: [typeName: string, serialized: unknown];
}

/** The places in a query that select one field. */
type Nodes = readonly FieldNode[];
export type Findings = ReadonlyMap<object, Finding>;

/** Reads a mutation's value as GraphQL is about to. Throws if a copy could not stand in for it. */
export class FieldWalk {
  readonly findings = new Map<object, Finding>();

  constructor(
    private readonly context: unknown,
    private readonly info: GraphQLResolveInfo,
  ) {}

  /** Types are told apart by their tags, because `graphql` itself is not loaded here. */
  async visit(value: unknown, type: GraphQLOutputType, nodes: Nodes): Promise<void> {
    if (typeof value !== 'object' || value === null || types.isDate(value)) return;
    const { ofType } = type as { ofType: GraphQLOutputType };
    switch (type[Symbol.toStringTag]) {
      case 'GraphQLNonNull':
        return this.visit(value, ofType, nodes);
      case 'GraphQLList':
        return this.list(value, ofType, nodes);
      case 'GraphQLObjectType':
        return this.object(value, type as GraphQLObjectType, nodes);
      case 'GraphQLScalarType':
        return isPlain(value) ? undefined : this.leaf(value, type as GraphQLLeafType);
      case 'GraphQLEnumType':
        return this.leaf(value, type as GraphQLLeafType);
      default:
        return this.abstract(value, type as GraphQLAbstractType, nodes);
    }
  }

  private on(value: object): Finding {
    if (!this.findings.has(value)) this.findings.set(value, {});
    return this.findings.get(value)!;
  }

  private async list(value: object, type: GraphQLOutputType, nodes: Nodes): Promise<void> {
    if (!(Symbol.iterator in value)) return;
    const taken = Array.from(value as Iterable<unknown>);
    // An iterator yields only once, and a result that cannot be stored goes to GraphQL as it is.
    if ('next' in value) Reflect.set(value, Symbol.iterator, () => taken.values());
    const items = (this.on(value).items ??= await Promise.all(taken));
    for (const item of items) await this.visit(item, type, nodes);
  }

  private leaf(value: object, type: GraphQLLeafType): void {
    if (Array.isArray(value)) return;
    let serialized: unknown;
    try {
      serialized = type.serialize(value);
    } catch {
      // The field has a resolver of its own, for which this is only the input.
      return;
    }
    if (encodeValue(type.serialize(type.parseValue(serialized))) !== encodeValue(serialized)) {
      throw new Error(`The scalar ${type.name} does not read what it writes.`);
    }
    this.on(value).leaf = [type.name, serialized];
  }

  private async abstract(value: object, type: GraphQLAbstractType, nodes: Nodes): Promise<void> {
    const name = type.resolveType
      ? await type.resolveType(value, this.context, this.info, type)
      : (value as { __typename?: string }).__typename;
    const member = name === undefined ? undefined : this.info.schema.getType(name);
    if (!member) throw new Error(`A value resolves to no member of ${type.name}.`);
    this.on(value).resolvedType = name;
    await this.object(value, member as GraphQLObjectType, nodes);
  }

  private async object(value: object, type: GraphQLObjectType, nodes: Nodes): Promise<void> {
    if (type.isTypeOf) throw new Error(`${type.name} may not recognise a stored value.`);
    const wanted = this.selected(nodes);
    // A retry may select other fields. Getters are left alone, since they may load without end.
    for (const name of this.on(value).fields ? [] : Object.keys(type.getFields())) {
      const own = Object.getOwnPropertyDescriptor(value, propertyOf(type.name, name));
      if (own?.enumerable && 'value' in own && !wanted.has(name)) wanted.set(name, []);
    }
    const fields = (this.on(value).fields ??= new Map());
    for (const [name, subnodes] of wanted) {
      const field = type.getFields()[name];
      const property = propertyOf(type.name, name);
      if (!field || !(property in value)) continue;
      if (!fields.has(property)) fields.set(property, await Reflect.get(value, property));
      await this.visit(fields.get(property), field.type, subnodes);
    }
  }

  /** The fields that the nodes select, by name. Conditions are ignored: more does no harm. */
  private selected(nodes: Nodes): Map<string, FieldNode[]> {
    const fields = new Map<string, FieldNode[]>();
    // A set visits what is added to it meanwhile, and a fragment that is spread twice only once.
    const pending = new Set<SelectionNode>(
      nodes.flatMap((node) => node.selectionSet?.selections ?? []),
    );
    for (const node of pending) {
      if (String(node.kind) === 'Field') {
        const { value: name } = (node as FieldNode).name;
        if (!fields.has(name)) fields.set(name, []);
        fields.get(name)!.push(node as FieldNode);
      } else {
        const fragment = 'name' in node ? this.info.fragments[node.name.value] : node;
        for (const inner of fragment?.selectionSet.selections ?? []) pending.add(inner);
      }
    }
    return fields;
  }
}
