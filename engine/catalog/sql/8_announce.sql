-- Every node must look out for a stream table's name before its creation commits, and only locks are
-- visible that early. The creator locks the first bytes of the name; each node answers with a lock of its own.

CREATE OR REPLACE FUNCTION freshet_private.advisory_locks(kind text) RETURNS TABLE (pid int, key int)
LANGUAGE sql
BEGIN ATOMIC
    SELECT pid, objid::bigint::bit(32)::int FROM pg_locks
    WHERE locktype = 'advisory' AND classid = freshet_internal.lock_class(kind) AND objsubid = 2 AND granted
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database());
END;

CREATE OR REPLACE FUNCTION freshet_private.announce(relation regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    prefix   CONSTANT int := (SELECT ('x' || rpad(encode(convert_to(relname::text, 'UTF8'), 'hex'), 8, '0'))::bit(32)::int
                              FROM pg_class WHERE oid = relation);
    deadline CONSTANT timestamptz := clock_timestamp() + interval '2.5s'; -- past a node's lease on its names
    deaf     int[];
BEGIN
    PERFORM pg_advisory_xact_lock_shared(freshet_internal.lock_class('name'), prefix),
            pg_advisory_xact_lock_shared(freshet_internal.lock_class('announcement'), 0);
    LOOP
        deaf := ARRAY(SELECT pid FROM freshet_private.advisory_locks('node')
                      EXCEPT SELECT pid FROM freshet_private.advisory_locks('heard') WHERE key = prefix);
        EXIT WHEN deaf = '{}';
        IF clock_timestamp() > deadline THEN
            -- Such a node suspects every name by now, and goes on doing so until it has a new session.
            PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE pid = ANY (deaf) AND usename = current_user;
            EXIT;
        END IF;
        PERFORM pg_sleep(0.002);
    END LOOP;
END $$;

-- A node confirms the prefixes that it now looks out for, and learns the ones being announced.
CREATE OR REPLACE FUNCTION freshet_private.hear(known int[]) RETURNS int[]
LANGUAGE plpgsql AS $$
DECLARE
    heard CONSTANT int := freshet_internal.lock_class('heard');
BEGIN
    IF known = '{}' AND pg_try_advisory_xact_lock(freshet_internal.lock_class('announcement'), 0) THEN
        RETURN '{}';
    END IF;
    PERFORM CASE WHEN announced.key IS NULL THEN pg_advisory_unlock_shared(heard, prefix)
                 ELSE pg_try_advisory_lock_shared(heard, prefix) END
    FROM unnest(known) prefix
    LEFT JOIN (SELECT DISTINCT key FROM freshet_private.advisory_locks('name')) announced ON announced.key = prefix
    LEFT JOIN freshet_private.advisory_locks('heard') held ON held.key = prefix AND held.pid = pg_backend_pid()
    WHERE (announced.key IS NULL) <> (held.key IS NULL);
    -- Read again after unlocking: a creator may have taken an old answer for its own.
    RETURN ARRAY(SELECT key FROM freshet_private.advisory_locks('name')
                 UNION SELECT key FROM freshet_private.advisory_locks('heard') WHERE pid = pg_backend_pid() ORDER BY 1);
END $$;
