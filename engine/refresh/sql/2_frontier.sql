CREATE OR REPLACE FUNCTION freshet_private.check_in_step(stream freshet_private.stream_tables) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF freshet_private.rosters(stream.families) IS NULL THEN
        RAISE 'the partitions of a source changed' USING ERRCODE = 'FR006';
    END IF;
END $$;

-- The calling statement's snapshot, if it can be a frontier.
CREATE OR REPLACE FUNCTION freshet_internal.snapshot_in_step(target int) RETURNS pg_snapshot
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stream CONSTANT freshet_private.stream_tables := (SELECT s FROM freshet_private.stream_tables s WHERE id = target);
BEGIN
    IF NOT freshet_private.is_built(stream) THEN
        RAISE 'the definition of a source changed' USING ERRCODE = 'FR006';
    END IF;
    PERFORM freshet_private.check_in_step(stream);
    RETURN pg_current_snapshot();
END $$;

-- The frontier, once the buffers hold all that the calling statement sees.
CREATE OR REPLACE FUNCTION freshet_internal.fenced_frontier(target int) RETURNS pg_snapshot
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stream   CONSTANT freshet_private.stream_tables := (SELECT s FROM freshet_private.stream_tables s WHERE id = target);
    obstacle CONSTANT text := CASE WHEN freshet_private.is_built(stream) THEN freshet_private.await_changes(stream, '30s')
                              ELSE 'the definition of a source changed' END;
BEGIN
    IF obstacle IS NOT NULL THEN
        RAISE '%', obstacle USING ERRCODE = 'FR004';
    END IF;
    PERFORM freshet_private.check_in_step(stream) WHERE stream.families <> '{}';
    RETURN (SELECT frontier FROM freshet_private.progress WHERE id = target);
END $$;

-- A snapshot does not list its own transaction as running, but a frontier must: it may still write to a source.
CREATE OR REPLACE FUNCTION freshet_private.as_frontier(snapshot pg_snapshot) RETURNS pg_snapshot
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT format('%s:%s:%s', least(pg_snapshot_xmin(snapshot), min(running)), pg_snapshot_xmax(snapshot),
                          string_agg(running::text, ',' ORDER BY running))::pg_snapshot
            FROM (SELECT pg_snapshot_xip(snapshot) UNION SELECT pg_current_xact_id()) open (running)
            WHERE running < pg_snapshot_xmax(snapshot));
END $$;

-- Whether DDL since the caller's snapshot has misled a refresh. Of the known tables only those that it has locked matter, but listing them costs more.
CREATE OR REPLACE FUNCTION freshet_private.is_misled(stream freshet_private.stream_tables, known oid[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN freshet_private.was_redefined(stream) OR (NOT stream.tracked OR freshet_private.was_rewritten(known))
        AND freshet_private.was_rewritten(ARRAY(SELECT relation FROM pg_locks WHERE locktype = 'relation' AND pid = pg_backend_pid()));
END $$;
