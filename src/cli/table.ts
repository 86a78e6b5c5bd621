import { printable, widthOf } from './text.js';

type Row = readonly string[];

/** Aligns rows that come in parts, and keeps none of them. */
export class Table {
  private widths: number[] = [];

  constructor(private readonly heading?: Row) {}

  /** The heading comes first, and again whenever a column has had to grow. */
  format(rows: readonly Row[]): string[] {
    const { heading } = this;
    const cells = (heading ? [heading, ...rows] : rows).map((row) => row.map(printable));
    const before = this.widths.join();
    for (const row of cells) {
      for (const [at, cell] of row.slice(0, -1).entries()) {
        this.widths[at] = Math.max(this.widths[at] ?? 0, widthOf(cell));
      }
    }
    if (heading && this.widths.join() === before) cells.shift();
    return cells.map((row) => this.lineOf(row));
  }

  private lineOf(row: Row): string {
    const padding = (cell: string, at: number): string =>
      ' '.repeat(at === row.length - 1 ? 0 : this.widths[at]! - widthOf(cell));
    return row
      .map((cell, at) => cell + padding(cell, at))
      .join('  ')
      .trimEnd();
  }
}
