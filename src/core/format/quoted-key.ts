/** The pattern of a key in quotes, with `\"` and `\\` escapes. Its group is the text between them. */
export const QUOTED_KEY = String.raw`"((?:[^"\\]|\\["\\])*)"`;

export function unescapeKey(quoted: string): string {
  return quoted.replaceAll(/\\(.)/g, '$1');
}
