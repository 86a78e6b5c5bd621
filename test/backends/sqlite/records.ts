import { createHash } from 'node:crypto';

export const CONTEXT = {
  production: true,
  storeTimeoutMs: 30_000,
  warn: console.warn,
  reportDataLoss: console.error,
};

export const idOf = (key) => createHash('sha256').update(String(key)).digest('base64url');

export function claimOf(key, owner = 'owner', settings = {}) {
  const times = { leaseMs: 60_000, ttlMs: 600_000, keepMs: 600_000 };
  const id = idOf(key);
  return { id, version: 2, fingerprint: id, owner, label: String(key), ...times, ...settings };
}
