CREATE OR REPLACE FUNCTION freshet_private.trim_history(keep int) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
    DELETE FROM freshet_private.history h
    USING (SELECT id, (SELECT started_at FROM freshet_private.history WHERE id = s.id ORDER BY started_at DESC OFFSET keep LIMIT 1)
           FROM freshet_private.stream_tables s OFFSET 0) oldest (id, started_at)
    WHERE h.id = oldest.id AND h.started_at <= oldest.started_at;
END;

-- Frequent refreshes leave dead rows faster than autovacuum comes round.
CREATE OR REPLACE FUNCTION freshet_private.bloated_tables() RETURNS SETOF text
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT freshet_internal.qualified(oid) FROM pg_class
    WHERE relkind = 'r'
      AND (relnamespace IN (SELECT oid FROM pg_namespace WHERE nspname IN ('freshet_internal', 'freshet_private'))
           OR oid IN (SELECT relation FROM freshet_private.stream_tables))
      AND pg_stat_get_dead_tuples(oid) > 0.2 * pg_stat_get_live_tuples(oid)
          -- Reads pass over a buffer's dead rows, while each vacuum makes its readers plan again.
          + CASE WHEN relname ~ '^s\d+_buffer$' THEN 100000 ELSE 1000 END;
END;

-- Has each table that is not being refreshed give up its frontier once too much is pending, so that its changes
-- can be trimmed. Its next refresh recomputes. Returns their names.
CREATE OR REPLACE FUNCTION freshet_private.shed_backlogs(max_backlog bigint) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stream freshet_private.stream_tables;
    shed   text[] := '{}';
BEGIN
    FOR stream IN
        SELECT s.* FROM freshet_private.stream_tables s JOIN freshet_private.progress p USING (id)
        WHERE p.frontier IS NOT NULL
          AND (s.suspended OR p.consecutive_errors > 0 OR s.schedule = 'manual' OR s.materialized_only AND s.refresh_mode <> 'differential')
          -- Counting costs a scan, so statistics go first.
          AND max_backlog < (SELECT sum(pg_stat_get_live_tuples(to_regclass(format('freshet_private.s%s_buffer', source))))
                             FROM freshet_private.consumers c WHERE c.id = s.id)
    LOOP
        CONTINUE WHEN NOT pg_try_advisory_xact_lock(freshet_internal.lock_class('table'), stream.id);
        UPDATE freshet_private.progress SET frontier = NULL, lapsed = true
        WHERE id = stream.id
          AND CASE WHEN frontier IS NOT NULL THEN freshet_private.count_pending(id, frontier, max_backlog + 1) > max_backlog END;
        IF FOUND THEN
            shed := shed || stream.relation::text;
        END IF;
    END LOOP;
    RETURN shed;
END $$;
