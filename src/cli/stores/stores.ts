import { badUsage } from '../failure.js';
import type { StoreKind } from './store.js';
import type { StoreUrl } from './url.js';

const STORES: readonly StoreKind[] = [
  {
    name: 'Redis',
    schemes: ['redis', 'rediss'],
    options: ['prefix'],
    needsNoMigration: true,
    connect: async (...given) => (await import('./redis.js')).connectRedis(...given),
  },
  {
    name: 'PostgreSQL',
    schemes: ['postgres', 'postgresql'],
    options: ['schema', 'table'],
    connect: async (...given) => (await import('./postgres.js')).connectPostgres(...given),
    migrationSql: async (args) => (await import('./postgres.js')).sqlFor(args),
  },
  {
    name: 'MySQL',
    schemes: ['mysql', 'mariadb'],
    options: ['table'],
    connect: async (...given) => (await import('./mysql.js')).connectMysql(...given),
    migrationSql: async (args) => (await import('./mysql.js')).sqlFor(args),
  },
  {
    name: 'MongoDB',
    schemes: ['mongodb', 'mongodb+srv'],
    options: ['collection'],
    connect: async (...given) => (await import('./mongodb.js')).connectMongo(...given),
  },
  {
    name: 'SQLite',
    schemes: ['sqlite'],
    options: ['table'],
    connect: async (...given) => (await import('./sqlite.js')).connectSqlite(...given),
    migrationSql: async (args) => (await import('./sqlite.js')).sqlFor(args),
  },
];

const STARTS = STORES.flatMap(({ schemes }) => schemes.map((scheme) => `${scheme}:`));

export function isStoreUrl(text: string): boolean {
  return STARTS.some((start) => text.startsWith(start));
}

export function kindOf({ scheme }: StoreUrl): StoreKind {
  const kind = STORES.find(({ schemes }) => schemes.includes(scheme));
  return kind ?? badUsage(`The URL must begin with one of ${STARTS.join(', ')}.`);
}
