import assert from 'node:assert/strict';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { Arguments } from '../../../src/cli/arguments.js';
import { connectSqlite } from '../../../src/cli/stores/sqlite.js';
import { StoreUrl } from '../../../src/cli/stores/url.js';
import { file, isBuiltIn, open, started } from './driver.js';
import { claimOf, idOf } from './records.js';

function connect(url, ...typed) {
  // A project without better-sqlite3.
  if (isBuiltIn) process.chdir(dirname(file));
  return connectSqlite(new StoreUrl(url), new Arguments(typed, ['table']), 30_000);
}

export const STORE_CHECKS = {
  async 'the command makes a file only when a migration is confirmed'() {
    const store = connect(`sqlite:${file}`);
    await assert.rejects(store.check!(), /There is no file/);
    const migration = await store.planMigration!();
    assert.match(migration.effect, /file .* will be created/);
    assert.equal(existsSync(file), false);
    await migration.run();
    await store.check!();
    assert.match((await store.checkEmptiness!())!, /has no record/);
    await started(open(), { migrate: false });
  },

  async 'the command reads records, names the right table, and changes nothing by looking'() {
    await (await started(open(), { table: 'keys' })).claim(claimOf('order'));
    const before = readFileSync(file);
    await assert.rejects(connect(`file:${file}`).check!(), /no table idempotency_keys.*'keys'/);
    const store = connect(`sqlite://${file}`, '--table', 'keys');
    await store.check!();
    assert.equal((await store.backend.read(idOf('order')))!.owner, 'owner');
    assert.equal(await store.checkEmptiness!(), undefined);
    store.close();
    assert.deepEqual(readFileSync(file), before);
  },

  async "the command says when a file is no database, or lies in Prisma's folder"() {
    writeFileSync(file, 'These are my notes, and no database.');
    await assert.rejects(connect(`sqlite:${file}`).check!(), /not a database. Check the path/);
    const store = connect('file:./dev.db');
    process.chdir(dirname(file));
    mkdirSync('prisma');
    writeFileSync('prisma/dev.db', '');
    await assert.rejects(store.check!(), /give --url 'sqlite:prisma\/dev.db'/);
  },
};
