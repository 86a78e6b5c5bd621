import { hasMethods } from '../../../core/option-checks.js';
import type { Driver } from '../driver.js';
import type { Body, TransactionAdapter } from '../transaction-adapter.js';
import { checkUsage } from './common.js';

export interface TypeOrmManager {
  query(sql: string, parameters: unknown[]): Promise<unknown>;
  queryRunner?: { isReleased: boolean; connect(): Promise<unknown> } | undefined;
}

export interface TypeOrmSource<Manager> {
  manager: Manager;
  transaction(body: Body<NoInfer<Manager>>): Promise<unknown>;
}

export function adaptTypeOrm<Manager extends TypeOrmManager, Client, Pool>(
  driver: Driver<Client, Pool>,
  dataSource: TypeOrmSource<Manager>,
): TransactionAdapter<Manager, Client, Pool> {
  checkUsage('typeOrmAdapter(dataSource)', hasMethods(dataSource, 'transaction'));
  const source = dataSource as TypeOrmSource<Manager> & {
    options?: { isolationLevel?: string };
    /** Each is set by `initialize()`: `master` on PostgreSQL, and `pool` on MySQL without replicas. */
    driver?: { master?: Pool; pool?: Pool };
  };
  const clientOf = ({ queryRunner }: Manager): Promise<Client> =>
    queryRunner!.connect() as Promise<Client>;
  return {
    transaction: (body) => source.transaction(body),
    query: (manager, sql, parameters) => manager.query(sql, parameters),
    client: clientOf,
    // TypeORM looks whether it is released before it awaits its subscribers, and sends after.
    confine(manager) {
      const runner = manager.queryRunner!;
      const isOver = (): boolean => runner.isReleased;
      const lent = clientOf(manager).then((client) => driver.lendUntil(client, isOver));
      runner.connect = () => lent;
    },
    defaultIsolation: () => source.options?.isolationLevel,
    driverPool: () => source.driver?.master ?? source.driver?.pool,
  };
}
