-- The steps by which the leader follows a source's children. A child that joins brings its rows as changes; one that
-- leaves is a marker. The source is out of step from the first step to the last, so nobody sees them half done.

-- The times that each child that holds rows may have, where its bounds tell.
CREATE OR REPLACE FUNCTION freshet_private.children_of(source freshet_private.sources) RETURNS TABLE (child oid, span tstzrange)
LANGUAGE plpgsql STABLE SET TimeZone = 'UTC' SET DateStyle = 'ISO' SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    time_name CONSTANT name := (SELECT attname FROM pg_attribute WHERE attrelid = source.relation AND attnum = source.time_column);
BEGIN
    IF freshet_private.hypertable_dimension(source.relation) IS NOT NULL THEN
        RETURN QUERY
        WITH chunks AS MATERIALIZED (
            SELECT to_regclass(format('%I.%I', chunk_schema, chunk_name))::oid AS chunk, range_start, range_end FROM timescaledb_information.chunks
            WHERE format('%I.%I', hypertable_schema, hypertable_name) = freshet_internal.qualified(source.relation) AND range_start IS NOT NULL)
        SELECT inhrelid, CASE WHEN chunk IS NOT NULL THEN tstzrange(range_start, range_end - interval '1us', '[]') END
        FROM pg_inherits LEFT JOIN chunks ON chunk = inhrelid WHERE inhparent = source.relation;
        RETURN;
    END IF;
    RETURN QUERY
    WITH RECURSIVE found (relation, span) AS (
        SELECT source.relation::oid, NULL::tstzrange
        UNION
        SELECT c.oid, CASE WHEN bounds IS NULL THEN found.span ELSE tstzrange(
                   coalesce(bounds[1], '-infinity')::timestamptz, coalesce(bounds[2], 'infinity')::timestamptz - interval '1us', '[]') END
        FROM found
        JOIN pg_inherits ON inhparent = found.relation AND NOT inhdetachpending
        JOIN pg_class c ON c.oid = inhrelid
        LEFT JOIN (pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid AND attnum = partattrs[0] AND attname = time_name)
             ON partrelid = found.relation AND partnatts = 1,
        regexp_match(CASE WHEN partstrat = 'r' THEN pg_get_expr(c.relpartbound, 0) END,
                     '^FOR VALUES FROM \((?:''(.*)''|MINVALUE)\) TO \((?:''(.*)''|MAXVALUE)\)$') bounds)
    SELECT relation, found.span FROM found JOIN pg_class c ON c.oid = relation WHERE relation <> source.relation AND relkind <> 'p';
END $$;

CREATE OR REPLACE FUNCTION freshet_private.family_moves(family freshet_private.sources, OUT leaving int[], OUT arriving jsonb, OUT joining int[])
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT array_agg(id) FILTER (WHERE id IS NOT NULL AND NOT stays),
           jsonb_agg(jsonb_build_object('Table', child::bigint, 'Span', span)) FILTER (WHERE child IS NOT NULL AND NOT stays),
           array_agg(id) FILTER (WHERE stays AND state = 'joining')
    FROM (SELECT m.id, m.state, c.child, c.span,
                 coalesce(c.child IS NOT NULL AND m.state <> 'leaving' AND m.span IS NOT DISTINCT FROM c.span
                          AND m.seal = (SELECT freshet_private.member_seal(whole) FROM freshet_private.members whole WHERE whole.id = m.id), false) AS stays
          FROM (SELECT * FROM freshet_private.members WHERE source = family.id AND is_child) m
          FULL JOIN freshet_private.children_of(family) c ON c.child = m.relation::oid OFFSET 0) compared;
END;

-- A source's row with the children that it has now, and their roster if none has yet to move.
CREATE OR REPLACE FUNCTION freshet_private.enrolled(family freshet_private.sources) RETURNS freshet_private.sources
LANGUAGE plpgsql STABLE AS $$
BEGIN
    family.children := ARRAY(SELECT relation::oid FROM freshet_private.members WHERE source = family.id AND is_child ORDER BY 1);
    family.parents := ARRAY(SELECT oid FROM pg_class WHERE oid IN (SELECT freshet_private.family(family.relation))
                            AND (relkind = 'p' OR NOT relispartition));
    family.roster := CASE WHEN freshet_private.family_moves(family) IS NULL THEN freshet_private.roster_of(family) END;
    RETURN family;
END $$;

-- Brings a source in step if nothing is left to do, and else says what is.
CREATE OR REPLACE FUNCTION freshet_private.survey_family(target int, OUT leaving int[], OUT arriving jsonb, OUT joining int[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    family freshet_private.sources;
BEGIN
    UPDATE freshet_private.sources s
    SET (children, parents, roster) = (SELECT children, parents, roster FROM freshet_private.enrolled(s))
    WHERE id = target AND seal = freshet_private.capture_seal(s) AND NOT freshet_private.is_in_step(s) RETURNING * INTO family;
    IF FOUND AND family.roster IS NULL THEN
        SELECT * INTO leaving, arriving, joining FROM freshet_private.family_moves(family);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.await_capture(source freshet_private.sources) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF source.capture = 'wal' AND NOT freshet_private.fence('10s') THEN
        RAISE 'capture has not caught up' USING ERRCODE = 'lock_not_available';
    END IF;
END $$;

-- Stops capturing a child, once the changes that readers from before its going need are in the buffer.
CREATE OR REPLACE FUNCTION freshet_private.dismiss_child(target int) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
    SELECT freshet_private.await_capture(s) FROM freshet_private.sources s JOIN freshet_private.members m ON m.source = s.id WHERE m.id = target;
    SELECT freshet_private.stop_member(target);
END;

-- Marks the rows of a child that is no longer captured. Once detached it could take rows outside its span.
CREATE OR REPLACE FUNCTION freshet_private.forget_child(target int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    member freshet_private.members;
    family freshet_private.sources;
BEGIN
    DELETE FROM freshet_private.members WHERE id = target RETURNING * INTO member;
    SELECT * INTO family FROM freshet_private.sources WHERE id = member.source;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    PERFORM freshet_private.await_capture(family);
    EXECUTE freshet_private.marking(member, family);
    IF freshet_private.marker_times(member, family) IS NOT NULL THEN
        EXECUTE format('INSERT INTO freshet_private.s%1$s_buffer (xid, w, origin, a%2$s)
                        SELECT pg_current_xact_id(), 0, $1, unnest(ARRAY[min(a%2$s), CASE count(a%2$s) WHEN count(*) THEN max(a%2$s) END])
                        FROM freshet_private.s%1$s_buffer WHERE origin = $1 HAVING count(*) > 0', family.id, family.time_column) USING member.id;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.admit_child(target int, child regclass, span tstzrange) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    family  freshet_private.sources;
    capture text := 'trigger';
BEGIN
    SELECT * INTO family FROM freshet_private.sources WHERE id = target FOR SHARE;
    IF NOT FOUND OR freshet_private.owner_of(child) IS NULL THEN
        RETURN;
    ELSIF (SELECT relkind <> 'r' OR relpersistence <> 'p' FROM pg_class WHERE oid = child) THEN
        PERFORM freshet_private.break_seal(target); -- the next build says why it cannot be tracked
        RETURN;
    END IF;
    PERFORM freshet_private.check_can_act_as(freshet_private.owner_of(child));
    IF family.capture = 'wal' AND freshet_private.wal_can_cover(child) THEN
        BEGIN
            PERFORM freshet_private.lock_briefly(child, 'ACCESS EXCLUSIVE');
            capture := 'wal';
        EXCEPTION WHEN lock_not_available THEN
            NULL; -- reads that fall back could keep us out for ever, and a trigger does not wait for readers
        END;
    END IF;
    PERFORM freshet_private.lock_briefly(child, 'SHARE ROW EXCLUSIVE');
    PERFORM freshet_private.add_member(family, child, capture, span);
END $$;

-- Puts a child's rows into the buffer, in place of the changes captured before the snapshot that read them.
-- Its owner reads them, since planning a scan can call a table's functions.
CREATE OR REPLACE FUNCTION freshet_private.copy_child(member freshet_private.members, family freshet_private.sources) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    reader CONSTANT text := format('s%s_m%s_rows()', family.id, member.id);
    used   record;
    seen   pg_snapshot;
    copied bigint;
    misled boolean;
BEGIN
    SELECT string_agg(format(', %I::%s', attname, format_type(base.type, base.modifier)), '') AS outputs, string_agg(', a' || attnum, '') AS names,
           string_agg(format(', a%s %s', attnum, format_type(base.type, base.modifier)), '') AS declarations
    INTO used FROM pg_attribute, freshet_private.base_type(atttypid, atttypmod) base WHERE attrelid = family.relation AND attnum = ANY (family.columns);
    -- With ONLY, a chunk leaves out its compressed rows.
    PERFORM freshet_private.define_as(freshet_private.owner_of(member.relation), '{"search_path": "pg_catalog, pg_temp", "row_security": "off"}',
        reader, format('RETURNS TABLE (w int%s) STABLE', used.declarations),
        format('BEGIN RETURN QUERY EXECUTE %L; END', format('SELECT 1%s FROM %s %s', used.outputs,
               (SELECT 'ONLY' FROM pg_class WHERE oid = member.relation AND relhassubclass), member.relation)));
    EXECUTE format('WITH copied AS (INSERT INTO freshet_private.s%1$s_buffer (xid, origin, w%2$s)
                                    SELECT pg_current_xact_id(), $1, * FROM freshet_private.%3$s RETURNING 1)
                    SELECT pg_current_snapshot(), count(*), freshet_private.was_rewritten($2) FROM copied', family.id, used.names, reader)
    INTO seen, copied, misled USING member.id, ARRAY[family.relation::oid];
    SET LOCAL search_path = pg_catalog, pg_temp; -- the owner's functions may have changed it
    IF misled THEN
        RAISE 'a chunk was compressed while it was read' USING ERRCODE = 'FR006';
    END IF;
    EXECUTE 'DROP FUNCTION freshet_private.' || reader;
    PERFORM freshet_private.await_capture(family), freshet_private.tally(family.id, copied) WHERE family.capture = 'wal';
    EXECUTE format('DELETE FROM freshet_private.s%s_buffer WHERE origin = $1 AND xid <> pg_current_xact_id() AND pg_visible_in_snapshot(xid, $2)', family.id)
    USING member.id, seen;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.enrol_child(target int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    member freshet_private.members;
    family freshet_private.sources;
BEGIN
    SELECT * INTO member FROM freshet_private.members WHERE id = target AND state = 'joining' AND settled AND freshet_private.owner_of(relation) IS NOT NULL;
    SELECT * INTO family FROM freshet_private.sources WHERE id = member.source FOR SHARE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    UPDATE freshet_private.members SET state = 'joined' WHERE id = target;
    IF EXISTS (SELECT FROM freshet_private.consumers WHERE source = family.id) THEN
        BEGIN
            EXECUTE format('LOCK ONLY %s IN ACCESS SHARE MODE', member.relation); -- a rewrite hides rows from older snapshots
            PERFORM freshet_private.copy_child(member, family);
        EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
            -- A policy hides rows from its owner, or it has been detached and altered. A recompute needs no copy.
            member.span := NULL;
            EXECUTE freshet_private.marking(member, family);
        END;
    END IF;
END $$;

-- The sources that are out of step, of one stream table or of any.
CREATE OR REPLACE FUNCTION freshet_private.families_to_follow(consumer int) RETURNS int[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT id FROM freshet_private.sources s
             WHERE is_family AND id IN (SELECT source FROM freshet_private.consumers c WHERE consumer IS NULL OR c.id = consumer)
               AND NOT freshet_private.is_in_step(s));
