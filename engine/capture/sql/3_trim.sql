CREATE OR REPLACE FUNCTION freshet_private.holds_changes(source int) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    buffer CONSTANT regclass := to_regclass(format('freshet_private.s%s_buffer', source));
    holds  boolean := false;
BEGIN
    IF pg_relation_size(buffer) > 0 THEN
        -- The block ends in an exception, which releases its locks.
        BEGIN
            EXECUTE format('SELECT max(xid) IS NOT NULL FROM %s', buffer) INTO holds;
            RAISE undefined_table;
        EXCEPTION WHEN undefined_table THEN
            NULL;
        END;
    END IF;
    RETURN holds;
END $$;

-- The consumers of each buffer that holds changes. One without a frontier will be loaded from a snapshot later than floor, unless that is under way.
CREATE OR REPLACE FUNCTION freshet_private.backlogs()
RETURNS TABLE (source int, consumers oid[], frontiers text[], loading boolean, seen_at text)
LANGUAGE plpgsql AS $$
DECLARE
    floor CONSTANT pg_snapshot := (SELECT pg_current_snapshot());
    busy  int[];
BEGIN
    IF EXISTS (SELECT FROM freshet_private.progress WHERE frontier IS NULL) THEN
        busy := ARRAY(SELECT key FROM freshet_private.advisory_locks('table'));
    END IF;
    RETURN QUERY
    SELECT s.id, array_remove(array_agg(t.relation::oid), NULL), coalesce(array_agg(coalesce(p.frontier, floor)::text) FILTER (WHERE p.id IS NOT NULL), '{}'),
           bool_or(p.id IS NOT NULL AND p.frontier IS NULL AND (p.id = ANY (busy)) IS NOT FALSE),
           pg_snapshot_xmax(pg_current_snapshot())::text
    FROM freshet_private.sources s
    LEFT JOIN freshet_private.consumers c ON c.source = s.id
    LEFT JOIN (freshet_private.stream_tables t JOIN freshet_private.progress p USING (id)) ON p.id = c.id
    WHERE freshet_private.holds_changes(s.id)
    GROUP BY s.id;
END $$;

-- Deletes the changes that all of some frontiers hold, and returns false if it is too early for that.
-- A reader takes its frontier from its own snapshot but its changes from a later one, so the rows must stay
-- while a snapshot lives that may see older frontiers. Such a snapshot would keep them from vacuum anyway.
CREATE OR REPLACE FUNCTION freshet_private.trim(source int, frontiers pg_snapshot[], seen_at xid8) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    buffer CONSTANT regclass := to_regclass(format('freshet_private.s%s_buffer', source));
BEGIN
    IF EXISTS (SELECT FROM pg_stat_activity
               WHERE datname = current_database() AND usesysid IS NOT NULL AND pid <> pg_backend_pid()
                 AND age(backend_xmin) > age(seen_at::xid)) THEN
        RETURN false;
    END IF;
    IF buffer IS NOT NULL THEN
        EXECUTE format('DELETE FROM %s WHERE xid < $1 AND xid <> ALL ($2)', buffer)
        USING (SELECT min(pg_snapshot_xmax(f)) FROM unnest(frontiers) f), ARRAY(SELECT pg_snapshot_xip(f) FROM unnest(frontiers) f);
    END IF;
    RETURN true;
END $$;
