-- Checks the server for the session's role. It needs nothing of ours. An error stops Freshet from working.
WITH me AS (
    SELECT rolsuper OR rolreplication AS replicates, current_setting('wal_level') = 'logical' AS logical,
           current_setting('server_version_num')::int AS version,
           current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots WHERE slot_name !~ '^freshet_\d+$') AS slots
    FROM pg_roles WHERE rolname = session_user
), checks (check_name, passes, severity, good, bad, fix) AS (
    SELECT c.* FROM me, LATERAL (VALUES
        ('version', version >= 150000, 'error', 'PostgreSQL ' || current_setting('server_version'), 'Freshet needs PostgreSQL 15 or later', NULL),
        ('primary', NOT pg_is_in_recovery(), 'error', 'the server takes writes', 'the server is a standby; name the primary in --upstream', NULL),
        ('database', has_database_privilege(current_database(), 'CREATE'), 'error', 'the role may create schemas', 'the role cannot create Freshet''s schemas',
         format('GRANT CREATE ON DATABASE %I TO %I;', current_database(), session_user)),
        ('wal_level', logical, 'warning', 'logical', 'it is not logical, so triggers capture changes',
         'ALTER SYSTEM SET wal_level = logical; -- then restart'),
        ('replication', replicates, 'warning', 'the role may stream WAL', 'the role lacks REPLICATION, so triggers capture changes',
         format('ALTER ROLE %I REPLICATION;', session_user)),
        ('slots', slots > 0, 'warning', slots || ' left for Freshet, which takes one for each database', 'no replication slot is free, so triggers capture changes',
         format('ALTER SYSTEM SET max_replication_slots = %s; -- then restart', current_setting('max_replication_slots')::int + 4)),
        ('retained WAL', current_setting('max_slot_wal_keep_size') <> '-1' OR NOT (logical AND replicates), 'warning',
         CASE WHEN logical AND replicates THEN 'a stopped node retains ' || current_setting('max_slot_wal_keep_size') || ' at most' ELSE 'none' END,
         'while no node runs, WAL piles up without limit; a slot that is cut off only costs a rebuild',
         'ALTER SYSTEM SET max_slot_wal_keep_size = ''10GB''; SELECT pg_reload_conf();')) c)
SELECT check_name, CASE WHEN passes THEN 'ok' ELSE severity END, CASE WHEN passes THEN good ELSE bad END, CASE WHEN passes THEN '' ELSE coalesce(fix, '') END
FROM checks
UNION ALL
SELECT 'retained WAL', 'warning', format('no node reads slot %s, which holds %s', slot_name, pg_size_pretty(pg_current_wal_lsn() - restart_lsn)),
       format('SELECT pg_drop_replication_slot(%L); -- unless a node is about to start', slot_name)
FROM pg_replication_slots WHERE slot_name ~ '^freshet_\d+$' AND NOT active AND NOT pg_is_in_recovery()
UNION ALL
SELECT 'grants', 'warning', format('the tables of %s cannot be sources', relowner::regrole), format('GRANT %s TO %I;', relowner::regrole, session_user)
FROM pg_class JOIN pg_roles r ON r.oid = relowner
WHERE pg_class.oid >= 16384 AND relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT rolsuper AND NOT pg_has_role(relowner, 'USAGE')
GROUP BY relowner
