/** Clients choose the names of headers and fields, so there may be new ones without end. */
const MAX_NAMES = 1000;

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
