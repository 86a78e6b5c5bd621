/** Counts things by name. */
export class Tally extends Map<string, number> {
  add(name: string): void {
    this.set(name, (this.get(name) ?? 0) + 1);
  }

  override toString(): string {
    const counts = [...this].sort(([a], [b]) => a.localeCompare(b));
    return counts.map(([name, n]) => `${name}: ${n.toLocaleString('en-US')}`).join(', ') || 'none';
  }
}
