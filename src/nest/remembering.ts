import { sameKeys } from '../core/format/data-kind.js';

/** Clients choose the names of headers and fields, so there may be new ones without end. */
const MAX_NAMES = 1000;
const MAX_LIST_LENGTH = 100;

/** Keeps the answers for the names that come first. */
export function remembering<Answer extends string | boolean>(
  answerFor: (name: string) => Answer,
): (name: string) => Answer {
  const answers = new Map<string, Answer>();
  return (name) => {
    const known = answers.get(name);
    if (known !== undefined) return known;
    const answer = answerFor(name);
    if (answers.size < MAX_NAMES) answers.set(name, answer);
    return answer;
  };
}

/** Filters lists of names. Requests mostly repeat them, so it keeps the last one of each length. */
export function rememberingFilter(
  keeps: (name: string) => boolean,
): (names: readonly string[]) => readonly string[] {
  const lists = new Map<number, { names: readonly string[]; kept: readonly string[] }>();
  return (names) => {
    const last = lists.get(names.length);
    if (last && sameKeys(last.names, names)) return last.kept;
    const kept = names.filter(keeps);
    if (names.length <= MAX_LIST_LENGTH) lists.set(names.length, { names, kept });
    return kept;
  };
}
