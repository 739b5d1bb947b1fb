-- Defines the function behind count_pending. Each table has its own, so that its plan is cached.
CREATE OR REPLACE FUNCTION freshet_private.define_counter(target int) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION freshet_private.t%s_count(xid8, xid8[], bigint) RETURNS bigint LANGUAGE plpgsql STABLE
         SET enable_bitmapscan = off SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan
         SET max_parallel_workers_per_gather = 0 AS %L', target,
        format('BEGIN RETURN (SELECT count(*) FROM (%s LIMIT $3) pending); END', coalesce((
            SELECT string_agg(format('SELECT FROM freshet_private.s%1$s_buffer WHERE xid >= $1
                                      UNION ALL SELECT FROM freshet_private.s%1$s_buffer WHERE xid = ANY ($2)', source), ' UNION ALL ')
            FROM freshet_private.consumers WHERE id = target), 'SELECT WHERE false')));
END $$;

-- The buffered changes that a frontier lacks, counted no further than a limit.
CREATE OR REPLACE FUNCTION freshet_private.count_pending(target int, frontier pg_snapshot, at_most bigint)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    counted bigint;
BEGIN
    EXECUTE format('SELECT freshet_private.t%s_count($1, $2, $3)', target) INTO counted
    USING pg_snapshot_xmax(frontier), string_to_array(split_part(frontier::text, ':', 3), ',')::xid8[], at_most;
    RETURN counted;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.pending_changes(target int) RETURNS bigint
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN (SELECT freshet_private.count_pending(id, frontier, NULL)
        FROM freshet_private.stream_tables JOIN freshet_private.progress USING (id)
        WHERE id = target AND frontier IS NOT NULL AND fingerprint IS NOT NULL AND tracked);

CREATE OR REPLACE VIEW freshet.stream_tables WITH (security_barrier) AS
SELECT n.nspname AS schema, c.relname AS name,
       CASE WHEN s.suspended THEN 'suspended'
            WHEN p.consecutive_errors > 0 THEN 'error'
            WHEN p.data_timestamp IS NULL THEN 'initializing'
            WHEN p.frontier IS NULL AND NOT (p.lapsed AND s.materialized_only) THEN 'rebuilding'
            ELSE 'active' END AS status,
       s.refresh_mode, s.schedule, s.materialized_only, p.data_timestamp,
       CASE WHEN freshet_private.pending_changes(s.id) = 0 AND NOT s.clocked THEN interval '0'
            ELSE statement_timestamp() - p.data_timestamp END AS staleness,
       freshet_private.pending_changes(s.id) AS pending_changes,
       p.consecutive_errors, freshet_internal.for_owner(p.last_error, c.relowner, current_user) AS last_error,
       (SELECT b.name FROM freshet_private.publications b WHERE b.id = s.id) AS downstream_publication_name,
       s.definition, s.recompute_reason, s.start_offset, p.frozen_before
FROM freshet_private.stream_tables s
JOIN freshet_private.progress p USING (id)
JOIN pg_class c ON c.oid = s.relation
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE has_table_privilege(c.oid, 'SELECT');

CREATE OR REPLACE VIEW freshet.refresh_history WITH (security_barrier) AS
SELECT n.nspname AS schema, c.relname AS name,
       h.started_at, h.duration_ms, h.action, h.reason, h.rows_inserted, h.rows_deleted,
       freshet_internal.for_owner(h.error, c.relowner, current_user) AS error
FROM freshet_private.history h
JOIN freshet_private.stream_tables s USING (id)
JOIN pg_class c ON c.oid = s.relation
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE has_table_privilege(c.oid, 'SELECT');

GRANT SELECT ON freshet.stream_tables, freshet.refresh_history TO PUBLIC;

CREATE OR REPLACE FUNCTION freshet_private.explain(target regclass) RETURNS TABLE (part text, maintenance text)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT line ->> 'part', line ->> 'maintenance'
    FROM freshet_private.stream_tables,
         jsonb_array_elements(CASE WHEN fingerprint IS NOT NULL THEN plan
                              ELSE '[{"part": "query", "maintenance": "not compiled yet"}]' END) line
    WHERE relation = target;
END;

CREATE OR REPLACE FUNCTION freshet_internal.explain(target regclass) RETURNS TABLE (part text, maintenance text)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM freshet_private.explain(target) WHERE has_table_privilege(target, 'SELECT');
END;

CREATE OR REPLACE FUNCTION freshet_private.load_state(target regclass, reader name,
    OUT loaded boolean, OUT error text, OUT code text, OUT phase text, OUT recompute_reason text, OUT advice text[])
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT frontier IS NOT NULL OR suspended OR lapsed,
           freshet_internal.for_owner(last_error, freshet_private.owner_of(relation), reader), last_sqlstate,
           CASE WHEN (freshet_internal.leader_seen_at() > clock_timestamp() - interval '2s') IS NOT TRUE THEN 'waiting for a leader'
                WHEN fingerprint IS NULL THEN 'waiting for open transactions, to start capture'
                ELSE 'running the query' END,
           recompute_reason,
           ARRAY(SELECT line ->> 'maintenance' FROM jsonb_array_elements(plan) line WHERE line ->> 'part' = 'missing index')
    FROM freshet_private.stream_tables JOIN freshet_private.progress USING (id)
    WHERE relation = target AND has_table_privilege(reader, target, 'SELECT');
END;

CREATE OR REPLACE FUNCTION freshet_internal.load_state(target regclass,
    OUT loaded boolean, OUT error text, OUT code text, OUT phase text, OUT recompute_reason text, OUT advice text[])
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM freshet_private.load_state(target, current_user);
END;

-- Returns once the leader has loaded a stream table, and raises the error that keeps it from doing so.
CREATE OR REPLACE PROCEDURE freshet_internal.await_load(relation oid)
LANGUAGE plpgsql AS $$
DECLARE
    started   CONSTANT timestamptz := clock_timestamp();
    report_at timestamptz := started + interval '2s';
    state     record;
    command   text;
BEGIN
    LOOP
        state := freshet_internal.load_state(relation);
        EXIT WHEN state.loaded IS NOT FALSE;
        IF state.error IS NOT NULL THEN
            RAISE '%', split_part(state.error, E'\nHINT: ', 1) USING ERRCODE = state.code,
                HINT = coalesce(nullif(split_part(state.error, E'\nHINT: ', 2), ''), 'Correct the query or its data, and try again.');
        ELSIF clock_timestamp() > report_at THEN
            RAISE NOTICE 'stream table %: % (% s)', relation::regclass, state.phase, round(extract(epoch FROM clock_timestamp() - started));
            report_at := report_at + interval '5s';
        END IF;
        COMMIT; -- a fresh snapshot at any isolation level
        PERFORM pg_sleep(least(0.05, 0.002 + extract(epoch FROM clock_timestamp() - started) / 50));
    END LOOP;
    IF state.recompute_reason IS NOT NULL THEN
        RAISE NOTICE 'stream table % is maintained by recomputing: %', relation::regclass, state.recompute_reason;
    END IF;
    FOREACH command IN ARRAY coalesce(state.advice, '{}') LOOP
        RAISE NOTICE 'an index would speed up stream table %', relation::regclass USING HINT = command;
    END LOOP;
END $$;

-- Removes a new stream table whose load failed or was cancelled.
CREATE OR REPLACE PROCEDURE freshet_internal.abandon_load(relation oid)
LANGUAGE plpgsql AS $$
BEGIN
    IF freshet_internal.is_stream_table(relation) THEN
        PERFORM freshet_internal.unregister(ARRAY[relation::regclass], false);
    END IF;
END $$;
