import type { Dish } from './resources.js';

export const MENU: readonly Dish[] = [
  { id: 'ramen', name: 'Miso ramen', priceCents: 1400 },
  { id: 'gyoza', name: 'Gyoza', priceCents: 650 },
  { id: 'tea', name: 'Iced matcha', priceCents: 400 },
];
