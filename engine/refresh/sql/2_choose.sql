-- Until the query has been timed by itself: half of its load, unless the planner thinks far less of it.
CREATE OR REPLACE FUNCTION freshet_private.guess_recompute_ms(target int, load_ms float8) RETURNS float8
LANGUAGE sql
RETURN least(load_ms / 2, 0.01 * (freshet_private.run_as_owner(target,
    'EXPLAIN (FORMAT JSON) TABLE ' || freshet_internal.qualified(freshet_private.query_view(target))) #>> '{0,Plan,Total Cost}')::float8);

-- How the next refresh should go: by 'delta'; by 'range', a delta that recomputes the buckets which a bulk of changes spans;
-- by 'load', which recomputes the state tables too; or by 'query', which leaves them behind. That pays while so much
-- changes that no delta would use them.
CREATE OR REPLACE FUNCTION freshet_private.choose_way(
    stream freshet_private.stream_tables, progress freshet_private.progress, streamed bigint, in_use boolean,
    OUT way text, OUT reason text, OUT pending bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- A delta's cost is the less certain of the two, so it has to promise half. But a table that is being read
    -- would pay for a recompute again: with fallbacks, and with the load that restores its state.
    break_even CONSTANT bigint := greatest(1000, progress.recompute_ms / progress.ms_per_change * CASE WHEN in_use THEN 4 ELSE 0.5 END);
BEGIN
    way := 'load';
    IF stream.refresh_mode = 'auto' AND progress.frontier IS NOT NULL THEN
        pending := CASE WHEN streamed >= progress.streamed_rows THEN streamed - progress.streamed_rows
                   ELSE freshet_private.count_pending(stream.id, progress.frontier, break_even) END;
    END IF;
    IF progress.frontier IS NULL THEN
        reason := CASE WHEN progress.data_timestamp IS NULL THEN 'first load' WHEN progress.lapsed THEN 'its backlog grew past the limit' ELSE 'rebuild' END;
    ELSIF stream.refresh_mode = 'full' THEN
        way := CASE WHEN stream.materialized_only THEN 'query' ELSE 'load' END;
        reason := 'refresh_mode is full';
    ELSIF NOT stream.tracked THEN
        reason := stream.recompute_reason;
    ELSIF pending >= break_even AND stream.ranged AND NOT progress.stateless THEN
        way := 'range';
    ELSIF pending >= break_even THEN
        way := 'query';
        reason := format('recomputing is cheaper from %s pending changes on', break_even);
    ELSIF progress.stateless THEN
        reason := 'restoring the state for small changes';
    ELSE
        way := 'delta';
    END IF;
END $$;
