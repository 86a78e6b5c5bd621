import { hash } from 'node:crypto';

/** Random choices that depend only on the seed and a label, not on what else has been drawn. */
export class Dice {
  private draws = 0;

  constructor(
    private readonly seed: number,
    private readonly label: string,
  ) {}

  /** A whole number from `min` to `max`. */
  between(min: number, max: number): number {
    const digest = hash('sha1', `${this.seed} ${this.label} ${this.draws++}`);
    return min + (parseInt(digest.slice(0, 12), 16) % (max - min + 1));
  }

  oneIn(chances: number): boolean {
    return this.between(1, chances) === 1;
  }

  shuffle<T>(items: readonly T[]): T[] {
    const rest = [...items];
    return items.map(() => rest.splice(this.between(0, rest.length - 1), 1)[0]!);
  }
}
