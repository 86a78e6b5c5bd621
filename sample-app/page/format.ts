/** The start of a key that the client made, which is easier to compare by eye. */
export function shortKey(key: string): string {
  return key.replace(/^([\da-f]{8})[\da-f]{24}$/, '$1');
}

export function dollars(cents: number): string {
  return (cents / 100).toLocaleString('en-US', { style: 'currency', currency: 'USD' });
}

export function totalOf(charges: { amountCents: number }[]): string {
  return dollars(charges.reduce((sum, { amountCents }) => sum + amountCents, 0));
}
