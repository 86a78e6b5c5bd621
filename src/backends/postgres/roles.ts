import type { RowQuery } from '../sql/transact.js';
import type { Names } from './names.js';

/** Who the connection acts as: its session user and its role, as a JSON array. */
export const CURRENT_ROLES = `json_build_array(current_setting('session_authorization'), current_setting('role'))::text`;

const pairOf = (roles: string): [string, string] => JSON.parse(roles) as [string, string];

/** The session user goes first, because setting it resets the role. */
const setRoles = (isLocal: boolean): string =>
  `set_config('session_authorization', $1, ${isLocal}) || set_config('role', $2, ${isLocal})`;

/** Whether any role that the user $1 can take may name the routines $3 and $4 of the schema $2. */
const EVERY_ROLE_MAY_CALL = `SELECT (NOT EXISTS (
  SELECT FROM pg_roles r, pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
  WHERE pg_has_role($1::text::name, r.oid, 'MEMBER') AND n.nspname = $2::text AND p.proname IN ($3::text, $4::text)
    AND NOT (has_schema_privilege(r.oid, n.oid, 'USAGE') AND has_function_privilege(r.oid, p.oid, 'EXECUTE'))
))::text AS value`;

/** What a save answers, in place of saving, while the connection has not its own roles. */
export const OTHER_ROLES = 'other roles';

/**
 * Work may take a role that has no rights on the records, as for row-level security. This makes the
 * save under the roles with which the transaction began, and leaves the COMMIT to those of the work.
 */
export class RoleSwitch {
  /**
   * PostgreSQL checks the right to name a routine before the statement runs. Only if that cannot
   * fail may the save itself look at the roles, which spares most transactions a round trip.
   */
  private everyRoleMayCall: boolean | undefined;

  constructor(private readonly names: Names) {}

  async saveAs<T>(own: string, query: RowQuery, save: () => Promise<T>): Promise<T> {
    try {
      this.everyRoleMayCall ??= await this.askRights(own, query);
      const answer = this.everyRoleMayCall ? await save() : OTHER_ROLES;
      return answer === OTHER_ROLES ? await switched(own, query, save) : (answer as T);
    } catch (error) {
      // The grants may have changed.
      this.everyRoleMayCall = undefined;
      throw error;
    }
  }

  private async askRights(own: string, query: RowQuery): Promise<boolean> {
    const { schema, table } = this.names;
    const values = [pairOf(own)[0], schema, `${table}_save`, `${table}_append`];
    return (await query(EVERY_ROLE_MAY_CALL, values)).value === 'true';
  }
}

async function switched<T>(own: string, query: RowQuery, save: () => Promise<T>): Promise<T> {
  // Not local, so that a plain SET ROLE of the work does not go back to the pool with the connection.
  const takeOwn = `SELECT roles AS value, CASE WHEN is_own THEN NULL ELSE ${setRoles(false)} END AS taken
    FROM (SELECT ${CURRENT_ROLES} AS roles, ${CURRENT_ROLES} = $3 AS is_own OFFSET 0) before`;
  const { value: ofWork } = await query(takeOwn, [...pairOf(own), own]);
  const answer = await save();
  // Deferred triggers and constraints are the work's.
  if (ofWork !== own) await query(`SELECT ${setRoles(true)} AS value`, pairOf(ofWork!));
  return answer;
}
