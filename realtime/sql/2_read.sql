CREATE OR REPLACE FUNCTION freshet_private.interval_setting(name text, fallback interval) RETURNS interval
LANGUAGE plpgsql STABLE AS $$
DECLARE
    value CONSTANT text := lower(btrim(current_setting(name, true)));
BEGIN
    IF value IS NULL OR value = '' THEN
        RETURN fallback;
    END IF;
    BEGIN
        -- A bare number is milliseconds, as in Postgres's own timeouts.
        RETURN CASE WHEN value = 'infinity' THEN '1000 years' WHEN value ~ '^\d+$' THEN value || 'ms' ELSE value END::interval;
    EXCEPTION WHEN data_exception THEN
        RAISE 'invalid value for parameter "%": "%"', name, value USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Use an interval such as ''500ms'' or ''1 minute'', or ''infinity''.';
    END;
END $$;

-- Volatile, so that it sees what capture has just written.
CREATE OR REPLACE FUNCTION freshet_private.has_pending(target int, frontier pg_snapshot) RETURNS boolean
LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT freshet_private.count_pending(target, frontier, 1) > 0); END';

-- Decides how a read is answered: from the stored rows alone if both results are NULL, with the changes
-- since a frontier, or by the fallback because of an obstacle. nested says that the read is inside a function,
-- and forced that the table's policies bind its owner.
CREATE OR REPLACE FUNCTION freshet_internal.plan_answer(
    target int, build int, relation regclass, nested boolean, may_read boolean, forced boolean,
    OUT frontier pg_snapshot, OUT obstacle text, OUT rosters text, OUT tables oid[])
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    known  record;
    stream freshet_private.stream_tables;
    is_old CONSTANT boolean := current_setting('transaction_isolation') <> 'read committed';
BEGIN
    SELECT s, p.frontier, p.data_timestamp, p.stateless
    INTO known FROM freshet_private.stream_tables s JOIN freshet_private.progress p USING (id) WHERE id = target;
    stream := known.s;
    rosters := freshet_private.rosters(stream.families);
    tables := stream.captured_tables;
    IF stream.families <> '{}' THEN
        tables := freshet_private.source_tables(stream);
    END IF;
    IF stream.materialized_only OR current_setting('freshet.max_staleness', true) <> ''
       AND known.data_timestamp > clock_timestamp() - freshet_private.interval_setting('freshet.max_staleness', '0') THEN
        RETURN;
    ELSIF NOT may_read THEN
        RAISE 'permission denied for stream table %', relation USING ERRCODE = 'insufficient_privilege',
            HINT = 'A real-time read needs SELECT on the whole table.';
    ELSIF forced THEN
        PERFORM freshet_internal.refuse_forced_policies(relation);
    ELSIF stream.id IS NULL THEN
        RAISE 'stream table % was created after the snapshot of this transaction', relation
            USING ERRCODE = 'serialization_failure', HINT = 'Run the transaction again.';
    ELSIF known.frontier IS NULL OR stream.build <> build THEN
        obstacle := 'it is being loaded';
    ELSIF NOT stream.tracked THEN
        obstacle := stream.recompute_reason;
    ELSIF NOT freshet_private.is_built(stream) OR is_old AND freshet_private.was_redefined(stream) THEN
        obstacle := 'the definition of a source changed';
    ELSIF rosters IS NULL OR is_old AND freshet_private.was_restructured(stream) THEN
        obstacle := 'a source was truncated or its partitions changed';
    -- Triggers capture a transaction's own writes too, but only when each statement ends.
    ELSIF pg_current_xact_id_if_assigned() IS NOT NULL AND (stream.fenced OR nested)
          AND freshet_private.has_writer(tables, false) THEN
        obstacle := 'this transaction has written to a source';
    ELSE
        obstacle := freshet_private.await_changes(stream, freshet_private.interval_setting('freshet.max_wait', '2s'));
        IF obstacle IS NULL AND NOT known.stateless THEN
            frontier := known.frontier;
        ELSIF obstacle IS NULL AND (stream.clocked OR freshet_private.has_pending(target, known.frontier)) THEN
            obstacle := 'its state has not been restored since a large change';
        END IF;
    END IF;
END $$;

-- Volatile, so that under READ COMMITTED it reads a view on a fresh snapshot.
CREATE OR REPLACE FUNCTION freshet_internal.afresh(anyelement) RETURNS SETOF anyelement
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY EXECUTE format('TABLE %s', pg_typeof($1));
END $$;

-- Locks the tables under a stream table's view, and returns what to select its rows from. If DDL has overtaken the snapshot
-- that is a fresh one, as it would be for a query that had waited for the lock.
CREATE OR REPLACE FUNCTION freshet_internal.locked_rows(target int, view text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    EXECUTE format('TABLE %s LIMIT 0', view);
    RETURN CASE WHEN freshet_internal.is_overtaken(target) THEN format('freshet_internal.afresh(NULL::%s)', view) ELSE view END;
END $$;

-- Applies freshet.on_fallback. Returns whether to run the query.
CREATE OR REPLACE FUNCTION freshet_internal.fall_back(relation regclass, obstacle text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    choice CONSTANT text := coalesce(nullif(lower(btrim(current_setting('freshet.on_fallback', true))), ''), 'recompute');
BEGIN
    -- The proxy counts this message and keeps it from the client.
    IF strpos(current_query(), 'freshet_pending_1 AS MATERIALIZED') > 0 THEN
        RAISE INFO '%', obstacle USING ERRCODE = 'FR007', DETAIL = relation::oid;
    END IF;
    IF choice = 'stale' THEN
        RAISE NOTICE 'stream table % returns its stored rows: %', relation, obstacle;
    ELSIF choice = 'error' THEN
        RAISE 'stream table % cannot be read from its pending changes: %', relation, obstacle
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Set freshet.on_fallback to ''recompute'' to run its query instead.';
    ELSIF choice <> 'recompute' THEN
        RAISE 'invalid value for parameter "freshet.on_fallback": "%"', choice USING ERRCODE = 'invalid_parameter_value',
            HINT = 'Use ''recompute'', ''stale'' or ''error''.';
    END IF;
    RETURN choice = 'recompute';
END $$;
