import { quantile } from './rounds.js';

export function figure(value, digits = 0) {
  const fixed = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return value.toLocaleString('en-US', { ...fixed, signDisplay: 'negative' });
}

/** The median, then the lower and upper quartile. */
export function spread(values, digits) {
  const [median, low, high] = [0.5, 0.25, 0.75].map((at) => figure(quantile(values, at), digits));
  return `${median} (${low} to ${high})`;
}

/** Prints the head of a Markdown table, and gives a function that prints a row. */
export function table(title, columns) {
  const row = (...cells) => console.log(`| ${cells.join(' | ')} |`);
  console.log(`\n### ${title}\n`);
  row(...columns);
  row(...columns.map(() => '---'));
  return row;
}
