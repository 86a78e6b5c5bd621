import type { WaitsFor } from '../../core/operator/found.js';
import type { Row } from '../protocol.js';
import type { Tone } from './dom.js';

export const STATES: Record<Row['state'], [string, Tone]> = {
  'in-progress': ['In progress', 'info'],
  unknown: ['Unknown', 'warn'],
  'rolled-back': ['Rolled back', 'plain'],
  finished: ['Finished', 'good'],
  'not-kept': ['Result not kept', 'plain'],
  unreadable: ['Unreadable', 'bad'],
};

export const WAITS: Record<WaitsFor, [string, Tone]> = {
  operator: ['Needs a person', 'warn'],
  recovery: ['Awaits recovery', 'info'],
  retry: ['Awaits a retry', 'plain'],
};

export function number(count: number): string {
  return count.toLocaleString('en');
}

export function records(count: number): string {
  return `${number(count)} ${count === 1 ? 'record' : 'records'}`;
}

export function age(ms: number): string {
  const minutes = Math.floor(ms / 60_000);
  const hours = Math.floor(minutes / 60);
  if (minutes < 1) return `${Math.floor(ms / 1000)} s`;
  if (hours < 1) return `${minutes} min`;
  return hours < 24
    ? `${hours} h ${minutes % 60} min`
    : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

export function nameOf({ key, id }: Pick<Row, 'key' | 'id'>): string {
  return key || id || 'No readable key';
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
