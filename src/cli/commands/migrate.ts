import type { Command } from '../command.js';
import { badUsage } from '../failure.js';
import { confirm, print, printJson, tell, warn, write } from '../terminal.js';

export const migrate: Command = {
  usage: ['migrate --url URL [--sql]'],
  about: `Creates the backend's tables, indexes and routines, or brings them up to this release.
It keeps every record, and is safe to run twice. No other subcommand migrates.`,
  options: ['sql', 'yes'],
  examples: [
    'migrate --url "$DATABASE_URL" --schema idempotency --yes',
    'migrate --url postgres:// --sql > migration.sql',
  ],
  async run(args, session) {
    const isJson = args.has('json');
    const { name, needsNoMigration, migrationSql } = session.kind();
    if (needsNoMigration) {
      await tell(`${name} needs no migration.`);
      if (isJson) await printJson([{ migrated: false }]);
      return;
    }
    if (args.has('sql')) {
      if (!migrationSql) return badUsage(`${name} has no SQL. Leave out --sql.`);
      const sql = await migrationSql(args);
      return isJson ? printJson([{ sql }]) : write(sql);
    }
    const store = await session.connect();
    const migration = await store.planMigration!();
    await tell(`In ${session.place}:`, migration.effect);
    await confirm(args, 'Migrate?');
    const warning = await migration.run();
    if (warning) await warn(warning);
    await (isJson ? printJson([{ migrated: true }]) : print(['Migrated.']));
  },
};
