// Reads what an operator types into the command or the console. It runs in a browser too.

export type TypedHeaders = Record<string, string | string[]>;

export const JSON_TYPE = 'application/json; charset=utf-8';

/** The characters that HTTP allows in a header's name and in its value. */
const HEADER_LINE = /^([\w!#$%&'*+.^`|~-]+)[ \t]*:([\t -~\u0080-\u00ff]*)$/;
const STRING_OR_NUMBER = /"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g;

/** Names become lower case, and one that is repeated gets a list. */
export function parseHeaders(
  lines: readonly string[],
  refuse: (line: string) => never,
): TypedHeaders {
  const headers = new Map<string, string | string[]>();
  for (const line of lines) {
    const match = HEADER_LINE.exec(line.trim()) ?? refuse(line);
    const [name, value] = [match[1]!.toLowerCase(), match[2]!.trim()];
    const earlier = headers.get(name);
    headers.set(name, earlier === undefined ? value : [earlier, value].flat());
  }
  return Object.fromEntries(headers);
}

export function hasJsonType(headers: TypedHeaders): boolean {
  return /[/+]json\s*(;|$)/i.test(String(headers['content-type']));
}

/** The first number in JSON text that is too large to survive `JSON.parse`. */
export function oversizedNumberIn(json: string): string | undefined {
  return json.match(STRING_OR_NUMBER)?.find((token) => {
    const value = Number(token);
    return /^-?\d+$/.test(token) ? !Number.isSafeInteger(value) : Math.abs(value) === Infinity;
  });
}
