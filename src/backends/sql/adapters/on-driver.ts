import type { Driver } from '../driver.js';
import type { TransactionAdapter } from '../transaction-adapter.js';
import { adaptKnex, type KnexInstance, type KnexTransaction } from './knex.js';
import { adaptMikroOrm, type MikroOrmManager } from './mikro-orm.js';
import { adaptSequelize, type SequelizeInstance } from './sequelize.js';
import { adaptTypeOrm, type TypeOrmManager, type TypeOrmSource } from './typeorm.js';

export interface Adapters<Client, Pool> {
  /** `attempt.tx` is an `EntityManager`. */
  readonly typeOrmAdapter: <Manager extends TypeOrmManager>(
    dataSource: TypeOrmSource<Manager>,
  ) => TransactionAdapter<Manager, Client, Pool>;
  /** `attempt.tx` is a `Knex.Transaction`. */
  readonly knexAdapter: <Tx extends KnexTransaction>(
    knex: KnexInstance<Tx>,
  ) => TransactionAdapter<Tx, Client, Pool>;
  /** `attempt.tx` is a `Transaction`. */
  readonly sequelizeAdapter: <Tx extends object>(
    sequelize: SequelizeInstance<Tx>,
  ) => TransactionAdapter<Tx, Client, Pool>;
  /** `attempt.tx` is an `EntityManager`. */
  readonly mikroOrmAdapter: <Manager extends MikroOrmManager>(orm: {
    em: Manager;
  }) => TransactionAdapter<Manager, Client, Pool>;
}

/** The adapters that differ between the databases only by their driver. */
export function adaptersOn<Client, Pool>(driver: Driver<Client, Pool>): Adapters<Client, Pool> {
  return {
    typeOrmAdapter: (dataSource) => adaptTypeOrm(driver, dataSource),
    knexAdapter: (knex) => adaptKnex(driver, knex),
    sequelizeAdapter: (sequelize) => adaptSequelize(driver, sequelize),
    mikroOrmAdapter: (orm) => adaptMikroOrm(driver, orm),
  };
}
