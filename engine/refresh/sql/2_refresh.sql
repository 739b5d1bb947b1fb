CREATE OR REPLACE FUNCTION freshet_private.elapsed_ms(since timestamptz) RETURNS float8
LANGUAGE sql
RETURN round(1000 * extract(epoch FROM clock_timestamp() - since), 3);

-- Brings a built stream table up to date. The caller holds its work lock.
CREATE OR REPLACE FUNCTION freshet_private.refresh(stream freshet_private.stream_tables, recompute boolean, for_leader boolean, in_use boolean)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    before  CONSTANT freshet_private.progress := (SELECT p FROM freshet_private.progress p WHERE id = stream.id);
    prefix  CONSTANT text := format('freshet_private.t%s_b%s_', stream.id, stream.build);
    -- is_misled runs after the work, on the snapshot from before it.
    call    CONSTANT text := format('SELECT *, freshet_private.is_misled($2, $3) AS misled FROM %srefresh($1)', prefix);
    known   oid[] := stream.captured_tables;
    started timestamptz := clock_timestamp();
    way     text := 'load';
    reason  text := 'requested';
    pending bigint;
    streamed bigint;
    timed   boolean;
    done    record;
    took    float8;
BEGIN
    IF stream.families <> '{}' THEN
        known := freshet_private.source_tables(stream);
    END IF;
    IF stream.fenced AND stream.refresh_mode = 'auto' AND NOT for_leader THEN
        PERFORM freshet_private.fence('2s'); -- the caller may have just made a large change
    END IF;
    streamed := freshet_private.streamed_rows(stream.id);
    IF NOT recompute THEN
        SELECT * INTO way, reason, pending FROM freshet_private.choose_way(stream, before, streamed, in_use);
    END IF;
    IF way IN ('delta', 'range') THEN
        -- Only work on the changes may count as their cost: not a wait for capture, nor a new session's planning.
        timed := pending >= 1000 AND (NOT for_leader OR (SELECT backend_start FROM pg_stat_get_activity(pg_backend_pid())) < started - interval '5s');
        IF timed AND stream.fenced AND for_leader THEN
            PERFORM freshet_private.fence('30s');
            started := clock_timestamp();
        END IF;
        BEGIN
            EXECUTE call INTO done USING way, stream, known;
        EXCEPTION
        WHEN SQLSTATE 'FR003' THEN
            reason := SQLERRM;
        WHEN SQLSTATE 'FR004' THEN
            IF for_leader THEN
                RAISE;
            END IF;
            reason := SQLERRM;
        -- The delta may evaluate an expression on a row that the query's own plan skips.
        WHEN data_exception OR cardinality_violation OR program_limit_exceeded OR data_corrupted THEN
            IF stream.refresh_mode = 'differential' THEN
                RAISE;
            END IF;
            reason := 'the delta failed with SQLSTATE ' || SQLSTATE;
        END;
    END IF;
    IF reason IS NOT NULL THEN
        way := CASE way WHEN 'query' THEN way ELSE 'load' END;
        started := clock_timestamp();
        EXECUTE call INTO done USING way, stream, known;
    END IF;
    SET LOCAL search_path = pg_catalog, pg_temp; -- the owner's functions may have changed it
    took := freshet_private.elapsed_ms(started);
    IF done.misled THEN
        RAISE 'a source was rewritten or altered during the refresh' USING ERRCODE = 'FR006';
    ELSIF stream.families <> '{}' AND freshet_private.has_other_children(stream.captured_tables, known) THEN
        RAISE 'the partitions of a source changed during the refresh' USING ERRCODE = 'FR006';
    END IF;
    IF before.frontier IS NULL THEN
        PERFORM set_config('lock_timeout', '10s', true) WHERE for_leader; -- long enough for autovacuum to yield
        EXECUTE format('SELECT %sindex()', prefix);
    END IF;

    UPDATE freshet_private.progress
    SET frontier = freshet_private.as_frontier(done.snapshot), data_timestamp = started, consecutive_errors = 0, last_error = NULL,
        lapsed = false, stateless = done.stateless, streamed_rows = streamed,
        frozen_before = greatest(frozen_before, started - stream.start_offset),
        recompute_ms = CASE WHEN way = 'query' THEN took WHEN before.frontier IS NULL THEN freshet_private.guess_recompute_ms(id, took)
                       ELSE recompute_ms END,
        ms_per_change = CASE WHEN way = 'delta' AND timed THEN (took / pending + ms_per_change) / 2
                             WHEN way IN ('query', 'range') THEN greatest(0.97 * ms_per_change, 0.0002) -- so that a delta is measured again some day
                        ELSE ms_per_change END
    WHERE id = stream.id;
    INSERT INTO freshet_private.history
    VALUES (stream.id, started, freshet_private.elapsed_ms(started),
            CASE WHEN way IN ('delta', 'range') THEN 'differential' WHEN before.data_timestamp IS NULL THEN 'initial' ELSE 'full' END,
            coalesce(reason, done.changes || ' changed rows' || CASE WHEN done.ranged THEN ', and a range of buckets recomputed' ELSE '' END),
            done.inserted, done.deleted, NULL, coalesce(done.changes, pending));
    PERFORM freshet_private.raise_alerts(stream), freshet_private.settle(stream.id);
END $$;

-- Stores the query's rows without a build. They belong to no frontier, so the leader loads the table again.
CREATE OR REPLACE FUNCTION freshet_private.reload(target int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stream   CONSTANT freshet_private.stream_tables := (SELECT s FROM freshet_private.stream_tables s WHERE id = target);
    relation CONSTANT regclass := stream.relation;
    started  CONSTANT timestamptz := clock_timestamp();
    written  json;
BEGIN
    PERFORM set_config('freshet.refreshing', relation::oid::text, true);
    -- With no build to say how each type compares, rows are told apart by their text.
    written := freshet_private.run_as_owner(target, format($statement$
        WITH difference AS MATERIALIZED (
            SELECT sum(w)::int AS w, array_agg(place) FILTER (WHERE w < 0) AS places, freshet_internal.any_of(fresh) AS fresh
            FROM (SELECT ROW(q.*)::text COLLATE "C", 1, NULL::tid, ROW(q.*)::%1$s FROM %2$s q WHERE %3$s
                  UNION ALL SELECT ROW(s.*)::text COLLATE "C", -1, ctid, NULL FROM %1$s s WHERE %3$s) d (image, w, place, fresh)
            GROUP BY image HAVING sum(w) <> 0),
        deleted AS (DELETE FROM %1$s WHERE ctid = ANY (ARRAY(SELECT unnest(places[:-w]) FROM difference WHERE w < 0)) RETURNING 1),
        inserted AS (INSERT INTO %1$s SELECT (fresh).* FROM difference, generate_series(1, w)
                     WHERE (SELECT count(*) FROM deleted) >= 0 RETURNING 1)
        SELECT json_build_array((SELECT count(*) FROM inserted), (SELECT count(*) FROM deleted))
        $statement$, relation, freshet_private.query_view(target), freshet_private.is_thawed(stream)));
    PERFORM set_config('freshet.refreshing', '', true), freshet_private.raise_alerts(stream), freshet_private.settle(target);
    UPDATE freshet_private.progress SET frontier = NULL, lapsed = false, data_timestamp = started WHERE id = target;
    INSERT INTO freshet_private.history
    VALUES (target, started, freshet_private.elapsed_ms(started), 'full', 'changed in this transaction or not built yet',
            (written ->> 0)::bigint, (written ->> 1)::bigint, NULL);
END $$;

-- REFRESH STREAM TABLE, in the caller's transaction.
CREATE OR REPLACE FUNCTION freshet_private.refresh_owned(target regclass, recompute boolean) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stream     CONSTANT freshet_private.stream_tables := freshet_private.lock_owned(target, false);
    sees_fresh CONSTANT boolean := current_setting('transaction_isolation') = 'read committed';
    has_written CONSTANT boolean := pg_current_xact_id_if_assigned() IS NOT NULL;
    deadline   CONSTANT timestamptz := clock_timestamp() + interval '5s';
BEGIN
    IF freshet_private.is_built(stream)
       -- Without a frontier nothing has kept the changes since an old snapshot from being trimmed.
       AND (sees_fresh OR (SELECT frontier IS NOT NULL FROM freshet_private.progress WHERE id = stream.id) AND NOT freshet_private.was_restructured(stream))
       AND NOT (has_written AND freshet_private.has_writer(freshet_private.source_tables(stream), false)) THEN
        FOR attempt IN 1 .. CASE WHEN sees_fresh THEN 3 ELSE 1 END LOOP
            -- The leader follows new partitions soon, unless they are this transaction's own.
            WHILE sees_fresh AND NOT has_written AND clock_timestamp() < deadline AND (SELECT freshet_private.rosters(stream.families)) IS NULL LOOP
                PERFORM pg_sleep(0.01);
            END LOOP;
            BEGIN
                PERFORM freshet_private.refresh(stream, recompute, false, false);
                RETURN;
            EXCEPTION WHEN SQLSTATE 'FR006' THEN
                EXIT WHEN NOT (SELECT freshet_private.is_built(stream));
            END;
        END LOOP;
    END IF;
    PERFORM freshet_private.reload(stream.id), pg_notify('freshet', '');
END $$;

CREATE OR REPLACE FUNCTION freshet_internal.refresh_owned(target regclass, recompute boolean) RETURNS void
BEGIN ATOMIC
    SELECT freshet_internal.check_owner(target);
    SELECT freshet_private.refresh_owned(target, recompute);
END;

-- The leader's visit to a stream table: refreshes it if at least so many changes are pending.
-- Returns 'refreshed', 'idle', 'busy', or what has to be put right first: 'unbuilt' or 'out of step'.
CREATE OR REPLACE FUNCTION freshet_private.tend(target int, threshold bigint, in_use boolean) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stream   freshet_private.stream_tables;
    progress freshet_private.progress;
BEGIN
    IF NOT pg_try_advisory_xact_lock(freshet_internal.lock_class('table'), target) THEN
        RETURN 'busy';
    END IF;
    SELECT * INTO stream FROM freshet_private.stream_tables WHERE id = target;
    SELECT * INTO progress FROM freshet_private.progress WHERE id = target;
    IF stream.suspended IS NOT FALSE OR progress.lapsed AND threshold IS NULL THEN
        RETURN 'idle';
    ELSIF NOT freshet_private.is_built(stream) THEN
        RETURN 'unbuilt';
    ELSIF freshet_private.rosters(stream.families) IS NULL THEN
        RETURN 'out of step';
    ELSIF progress.frontier IS NULL OR threshold IS NOT NULL AND (
              progress.consecutive_errors > 0
              OR progress.frozen_before < clock_timestamp() - 1.05 * stream.start_offset
              OR threshold = 1 AND (stream.clocked OR NOT stream.tracked OR progress.stateless AND NOT stream.materialized_only)
              OR freshet_private.count_pending(target, progress.frontier, threshold) >= threshold) THEN
        PERFORM freshet_private.refresh(stream, false, true, in_use);
        RETURN 'refreshed';
    END IF;
    RETURN 'idle';
END $$;

-- Returns false if the work failed because the table was being dropped.
CREATE OR REPLACE FUNCTION freshet_private.record_failure(target int, started timestamptz, code text, message text)
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF freshet_private.query_view(target) IS NULL THEN
        RETURN false;
    END IF;
    -- A missing object or state that disagrees with the stored rows is cured by a new build.
    IF code ~ '^(42(703|P01|883|704|804|846)|XX001)' THEN
        PERFORM freshet_private.discard_build(target);
    END IF;
    UPDATE freshet_private.progress SET consecutive_errors = consecutive_errors + 1, last_error = message, last_sqlstate = code
    WHERE id = target;
    INSERT INTO freshet_private.history
    SELECT id, started, freshet_private.elapsed_ms(started),
           CASE WHEN data_timestamp IS NULL THEN 'initial' WHEN frontier IS NULL THEN 'full' ELSE 'differential' END,
           NULL, NULL, NULL, message
    FROM freshet_private.progress WHERE id = target;
    RETURN true;
END $$;
