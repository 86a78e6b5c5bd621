import { createHash, hash, type Hash } from 'node:crypto';
import {
  checkDepth,
  hasHiddenFields,
  kindOf,
  mayHideState,
  sameKeys,
  UnsupportedData,
  type HasToJSON,
} from './data-kind.js';
import { givenAClass } from './typed.js';

// Stored format: a value is its tag, then its size or content. Changing a byte changes every fingerprint.
const UNDEFINED = 0;
const NULL = 1;
const FALSE = 2;
const TRUE = 3;
const NUMBER = 4;
const NAN = 5;
const BIGINT = 6;
const ASCII = 7;
const UTF16 = 8;
const BYTES = 9;
const DATE = 10;
const ARRAY = 11;
const OBJECT = 12;
const OBJECT_END = 13;
const MAP = 14;
const SET = 15;

/** Most payloads fit, and take one hash call. Larger ones pass through it in pieces. */
const BUFFER_BYTES = 128 * 1024;
const HEAD_BYTES = 5;
/** Up to here a loop copies text faster than a call into Node does. */
const SHORT_TEXT = 48;
/** Up to here insertion sort beats `Array.prototype.sort`. */
const FEW_KEYS = 16;
/** From here on a list repays the making of a `Layout` for its rows. */
const MANY_ROWS = 16;
/** These two bound the work spent on layouts for a list whose rows all have different keys. */
const MAX_LAYOUTS = 12;
const MAX_LAYOUT_KEYS = 64;

/** The sorting and encoding of keys, done once for all objects that have them in this order. */
interface Layout {
  readonly keys: readonly string[];
  readonly sortedFields: readonly EncodedKey[];
}

interface EncodedKey {
  /** Its position in `keys`. */
  readonly at: number;
  readonly bytes: number;
  /** The encoded key, four bytes at a time. The next write overwrites the last word's padding. */
  readonly words: readonly number[];
}

function sorted(keys: string[]): string[] {
  if (keys.length > FEW_KEYS) return keys.sort();
  for (let next = 1; next < keys.length; next++) {
    const key = keys[next]!;
    let at = next;
    for (; at > 0 && keys[at - 1]! > key; at--) keys[at] = keys[at - 1]!;
    keys[at] = key;
  }
  return keys;
}

interface Fingerprinted {
  readonly digest: string;
  /** The encoded size, as a measure of the time spent. Buffers and huge strings are left out. */
  readonly bytes: number;
}

class Encoder {
  private readonly buffer = Buffer.allocUnsafeSlow(BUFFER_BYTES);
  private readonly view = new DataView(this.buffer.buffer);
  private length = 0;
  private spilled: Hash | undefined;
  private spilledBytes = 0;
  /** Set once the value has shown a long list. */
  private layouts: Layout[] | undefined;

  digest(value: unknown, depth: number): Fingerprinted {
    this.length = this.spilledBytes = 0;
    this.spilled = this.layouts = undefined;
    this.value(value, depth);
    const bytes = this.spilledBytes + this.length;
    const digest =
      this.spilled === undefined
        ? hash('sha256', this.buffer.subarray(0, this.length), 'base64url')
        : this.spill().digest('base64url');
    return { digest, bytes };
  }

  private value(value: unknown, depth: number): void {
    if (typeof value === 'string') return this.text(value);
    if (typeof value === 'number') return this.number(value);
    if (typeof value === 'object') {
      return value === null ? this.tag(NULL) : this.composite(value, depth);
    }
    if (typeof value === 'boolean') return this.tag(value ? TRUE : FALSE);
    if (value === undefined) return this.tag(UNDEFINED);
    if (typeof value !== 'bigint') throw UnsupportedData.holding(typeof value);
    this.tag(BIGINT);
    this.text(value.toString(16));
  }

  private composite(value: object, depth: number): void {
    checkDepth(++depth);
    switch (kindOf(value)) {
      case 'object': {
        const keys = Object.keys(value);
        const layout = this.layouts && this.layoutOf(keys, this.layouts);
        return layout ? this.row(value, layout, depth) : this.fields(value, keys, depth);
      }
      case 'instance':
        return this.instance(value, depth);
      case 'array':
        this.head(ARRAY, (value as unknown[]).length);
        if ((value as unknown[]).length >= MANY_ROWS) this.layouts ??= [];
        for (const item of value as unknown[]) this.value(item, depth);
        return;
      case 'date':
        this.tag(DATE);
        return this.number((value as Date).getTime());
      case 'bytes':
        this.head(BYTES, (value as Uint8Array).length);
        this.spill().update(value as Uint8Array);
        return;
      case 'map':
        return this.unordered(MAP, value as Map<unknown, unknown>, depth - 1);
      case 'set':
        return this.unordered(SET, value as Set<unknown>, depth);
      case 'toJSON':
        return this.value((value as HasToJSON).toJSON(), depth);
    }
  }

  private fields(value: object, keys: string[], depth: number): void {
    this.tag(OBJECT);
    for (const key of sorted(keys)) {
      const member = (value as Record<string, unknown>)[key];
      // JSON drops these, and a payload must match itself after a trip through a queue.
      if (member === undefined) continue;
      this.text(key);
      this.value(member, depth);
    }
    this.tag(OBJECT_END);
  }

  /** Writes the same bytes as `fields`. */
  private row(value: object, layout: Layout, depth: number): void {
    const members: unknown[] = Object.values(value);
    // A getter has deleted a field, so the later values have moved away from their keys.
    if (members.length < layout.keys.length) return this.fields(value, [...layout.keys], depth);
    this.tag(OBJECT);
    for (const { at, bytes, words } of layout.sortedFields) {
      const member = members[at];
      if (member === undefined) continue;
      this.reserve(4 * words.length);
      const { view, length } = this;
      for (let word = 0; word < words.length; word++) {
        view.setInt32(length + 4 * word, words[word]!, true);
      }
      this.length = length + bytes;
      this.value(member, depth);
    }
    this.tag(OBJECT_END);
  }

  private layoutOf(keys: string[], layouts: Layout[]): Layout | undefined {
    for (const layout of layouts) if (sameKeys(layout.keys, keys)) return layout;
    return layouts.length < MAX_LAYOUTS ? this.addLayout(keys, layouts) : undefined;
  }

  private addLayout(keys: string[], layouts: Layout[]): Layout | undefined {
    if (keys.length > MAX_LAYOUT_KEYS || keys.some((key) => key.length > SHORT_TEXT)) {
      return undefined;
    }
    const sortedFields = keys.toSorted().map((key) => this.encodeKey(key, keys.indexOf(key)));
    layouts.push({ keys, sortedFields });
    return layouts.at(-1);
  }

  /** Writes the key, and takes it back out of the buffer. */
  private encodeKey(key: string, at: number): EncodedKey {
    this.reserve(HEAD_BYTES + 2 * key.length + 4);
    const start = this.length;
    this.text(key);
    const bytes = this.length - start;
    const words: number[] = [];
    for (let next = 0; next < bytes; next += 4) words.push(this.view.getInt32(start + next, true));
    this.length = start;
    return { at, bytes, words };
  }

  private instance(value: object, depth: number): void {
    if (hasHiddenFields(value) || givenAClass.has(value)) {
      return this.fields(value, Object.getOwnPropertyNames(value), depth);
    }
    // The fields go first, because a getter that is tried may cache its result in a new one.
    this.fields(value, Object.keys(value), depth);
    // Two payloads that differ only in private state would pass for one.
    if (mayHideState(value, (it) => fingerprint(it, depth))) throw UnsupportedData.hiding(value);
  }

  private unordered(tag: number, members: Iterable<unknown>, depth: number): void {
    const digests = Array.from(members, (member) => fingerprint(member, depth)).sort();
    this.head(tag, digests.length);
    for (const digest of digests) this.text(digest);
  }

  private number(value: number): void {
    // NaN has many bit patterns, and adding 0 turns -0 into 0.
    if (Number.isNaN(value)) return this.tag(NAN);
    this.reserve(9);
    this.buffer[this.length] = NUMBER;
    this.view.setFloat64(this.length + 1, value + 0, true);
    this.length += 9;
  }

  private text(value: string): void {
    const count = value.length;
    if (count > SHORT_TEXT) return this.anyText(value);
    this.reserve(HEAD_BYTES + count);
    const { view, length } = this;
    const start = length + HEAD_BYTES;
    for (let index = 0; index < count; index++) {
      const code = value.charCodeAt(index);
      if (code >= 0x80) return this.anyText(value);
      view.setUint8(start + index, code);
    }
    view.setUint8(length, ASCII);
    view.setUint32(length + 1, count, true);
    this.length = start + count;
  }

  private anyText(value: string): void {
    const count = value.length;
    // UTF-8 would turn every lone surrogate into the same character.
    const ascii = Buffer.byteLength(value) === count;
    const encoding = ascii ? 'latin1' : 'utf16le';
    this.head(ascii ? ASCII : UTF16, count);
    if (this.length + count * 2 > BUFFER_BYTES) this.spill().update(value, encoding);
    else this.length += this.buffer.write(value, this.length, encoding);
  }

  private tag(tag: number): void {
    this.reserve(1);
    this.buffer[this.length++] = tag;
  }

  private head(tag: number, count: number): void {
    this.reserve(HEAD_BYTES);
    this.buffer[this.length] = tag;
    this.view.setUint32(this.length + 1, count, true);
    this.length += HEAD_BYTES;
  }

  private reserve(bytes: number): void {
    if (this.length + bytes > BUFFER_BYTES) this.spill();
  }

  private spill(): Hash {
    this.spilled ??= createHash('sha256');
    this.spilled.update(this.buffer.subarray(0, this.length));
    this.spilledBytes += this.length;
    this.length = 0;
    return this.spilled;
  }
}

/** More than one, because a `Map`, a getter or a `toJSON` may need a fingerprint meanwhile. */
const idleEncoders: Encoder[] = [];
const MAX_IDLE_ENCODERS = 4;

/**
 * A SHA-256 of the value's content. The order of keys, and of the members of a `Map` or `Set`, does
 * not count. Code that wraps a payload passes a negative `depth`, so that the wrapping does not
 * count towards the limit on nesting.
 */
export function fingerprint(value: unknown, depth = 0): string {
  return fingerprintAndSize(value, depth).digest;
}

export function fingerprintAndSize(value: unknown, depth = 0): Fingerprinted {
  const encoder = idleEncoders.pop() ?? new Encoder();
  try {
    return encoder.digest(value, depth);
  } finally {
    if (idleEncoders.length < MAX_IDLE_ENCODERS) idleEncoders.push(encoder);
  }
}
