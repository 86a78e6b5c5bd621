import { identifier, literal, type Names } from './names.js';

// A database's default privileges may give every new table to other roles. On Supabase those are
// the roles of its public API. The routines run with their caller's rights, so they need no guard.

const ROLE_NAME = `CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END`;
const APP_RIGHTS = `'SELECT', 'INSERT', 'UPDATE', 'DELETE'`;

const tablesOf = ({ table }: Names): string[] =>
  ['', '_renewals', '_label_parts', '_version'].map((suffix) => table + suffix);

/** A FROM clause: what others than the owner may do with the tables, and with their sequences. */
const grantsOn = (names: Names, tables: string[]): string => {
  const oids = tables.map((table) => names.oidOf(table)).join(', ');
  return `pg_class c, aclexplode(c.relacl) granted
  WHERE grantee <> c.relowner AND c.oid IN (
    SELECT unnest(ARRAY[${oids}]) AS id
    UNION SELECT objid FROM pg_depend
    WHERE classid = 'pg_class'::regclass AND refclassid = classid AND deptype = 'i' AND refobjid IN (${oids}))`;
};

const revoke = (grants: string): string => `DECLARE
  found_grant record;
BEGIN
  FOR found_grant IN SELECT DISTINCT c.oid::regclass AS relation, ${ROLE_NAME} AS role_name FROM ${grants}
  LOOP
    EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', found_grant.relation, found_grant.role_name);
  END LOOP;
END;`;

/** Leaves a table that has just been made to its owner. */
export const revokeAll = (names: Names, table: string): string => revoke(grantsOn(names, [table]));

/** Replicas that are running use a new table at once, so their roles cannot wait for a GRANT. */
export const grantLikeRecords = (names: Names, table: string): string => `DECLARE
  found_grant record;
BEGIN
  FOR found_grant IN
    SELECT privilege_type, ${ROLE_NAME} AS role_name
    FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
    WHERE oid = ${names.oidOf(names.table)}
  LOOP
    EXECUTE format('GRANT %s ON %s TO %s', found_grant.privilege_type, ${literal(table)}, found_grant.role_name);
  END LOOP;
END;`;

/** A FROM clause: the grants to roles that get every new table of the schema. */
const defaultGrants = (names: Names): string => `${grantsOn(names, tablesOf(names))}
  AND grantee IN (
    SELECT (aclexplode(defaclacl)).grantee FROM pg_default_acl
    WHERE defaclobjtype IN ('r', 'S') AND defaclnamespace IN (0, c.relnamespace))`;

/** The catalog does not say whether a right came by default or from the manual's GRANT. */
const mayBeTheApp = (names: Names): string => `grantee <> 0 AND EXISTS (
    SELECT FROM pg_roles login
    WHERE rolcanlogin AND pg_has_role(login.oid, granted.grantee, 'USAGE')
      AND NOT pg_has_role(login.oid, c.relowner, 'USAGE'))
  AND (SELECT count(DISTINCT privilege_type) = 4 FROM pg_class r, aclexplode(r.relacl) held
    WHERE r.oid = ${names.oidOf(names.table)} AND held.grantee = granted.grantee AND privilege_type IN (${APP_RIGHTS}))`;

/**
 * A FROM clause: the default grants that this session can and should take back. An earlier release
 * has left them, or a restored dump has got them anew.
 */
export const unwantedGrants = (names: Names, ownerIsTheApp = false): string =>
  `${defaultGrants(names)} AND pg_has_role(c.relowner, 'USAGE')
  ${ownerIsTheApp ? '' : `AND NOT (${mayBeTheApp(names)})`}`;

export const revokeUnwanted = (names: Names, ownerIsTheApp: boolean): string =>
  revoke(unwantedGrants(names, ownerIsTheApp));

/** Answers a warning if roles besides this session's have the records by default, or else NULL. */
export const exposureWarning = (names: Names): string => {
  const tables = tablesOf(names).map((name) => `${identifier(names.schema)}.${identifier(name)}`);
  const warning = `The database's default privileges let other roles read or change the records. As their owner, run: REVOKE ALL ON ${tables.join(', ')} FROM `;
  return `SELECT ${literal(warning)} || string_agg(DISTINCT ${ROLE_NAME}, ', ') FROM ${defaultGrants(names)}
  AND CASE grantee WHEN 0 THEN true ELSE pg_has_role(c.relowner, 'USAGE') OR NOT pg_has_role(grantee, 'USAGE') END`;
};

/** Answers the rights that this session lacks, or NULL. Some are first used long after start-up. */
export const missingRights = (names: Names): string => `
SELECT string_agg(needed || ' on ' || c.oid::regclass, ', ' ORDER BY relname, needed)
FROM pg_class c, unnest(ARRAY[${APP_RIGHTS}]) needed
WHERE c.oid IN (${tablesOf(names)
  .map((table) => names.oidOf(table))
  .join(', ')})
  AND (needed = 'SELECT' OR relname <> ${literal(`${names.table}_version`)})
  AND NOT has_table_privilege(c.oid, needed)`;
