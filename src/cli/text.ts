/** What could move the cursor, start a line, hide text or reverse it. */
const UNPRINTABLE = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu;
const WIDE =
  /[\p{Emoji_Presentation}\p{sc=Han}\u3000-\u30ff\uac00-\ud7a3\uff01-\uff60\uffe0-\uffe6]/gu;
const ZERO_WIDTH = /[\p{Mn}\p{Me}]/gu;
const AGE_UNITS = [
  ['d', 86_400],
  ['h', 3600],
  ['m', 60],
  ['s', 1],
] as const;

function escape(character: string): string {
  if (character < ' ') return JSON.stringify(character).slice(1, -1);
  const units = character.split('').map((unit) => unit.charCodeAt(0).toString(16));
  return units.map((hex) => `\\u${hex.padStart(4, '0')}`).join('');
}

/** One line that is safe on a terminal. The escapes are JSON's, so JSON keeps its meaning. */
export function printable(text: string): string {
  return text.replaceAll(UNPRINTABLE, escape);
}

/** The columns that printable text takes. */
export function widthOf(text: string): number {
  if (!/[^ -~]/.test(text)) return text.length;
  return Array.from(text.replaceAll(ZERO_WIDTH, '').replaceAll(WIDE, '  ')).length;
}

export function shorten(text: string, maxLength: number): string {
  if (text.length <= maxLength) return text;
  return `${text.slice(0, maxLength - 1).replace(/\p{Cs}$/u, '')}…`;
}

/** The two largest units, as in `2h 5m`. */
export function age(ms: number): string {
  const seconds = Math.floor(ms / 1000);
  const at = AGE_UNITS.findIndex(([, size]) => seconds >= size);
  const [larger, smaller] = [AGE_UNITS[at], AGE_UNITS[at + 1]];
  if (!larger || !smaller) return `${seconds}s`;
  const rest = Math.floor((seconds % larger[1]) / smaller[1]);
  return `${Math.floor(seconds / larger[1])}${larger[0]} ${rest}${smaller[0]}`;
}

export function records(count: number): string {
  return `${count} ${count === 1 ? 'record' : 'records'}`;
}
