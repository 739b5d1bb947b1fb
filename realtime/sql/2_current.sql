-- Most reads find nothing pending, or nothing for their slice. is_current proves that cheaply, and leaves every other case to plan_answer.

CREATE OR REPLACE FUNCTION freshet_internal.is_current(anyelement, slice text[]) RETURNS boolean
LANGUAGE sql STABLE AS 'SELECT false';

CREATE OR REPLACE FUNCTION freshet_private.is_built_now(target int) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM freshet_private.stream_tables s JOIN pg_class c ON c.oid = relation
                   WHERE id = target AND NOT relforcerowsecurity AND freshet_private.is_built(s));
END $$;

-- Declared immutable so that the caller's plan holds the answer. Postgres plans again after any change to
-- a relation that the plan names as a regclass constant, and is_built_now then looks on a fresh snapshot.
CREATE OR REPLACE FUNCTION freshet_private.is_built_while_unchanged(target int, VARIADIC watched regclass[]) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN freshet_private.is_built_now(target); END';

-- The argument slice, unless the reader could learn from it of rows that it may not see.
CREATE OR REPLACE FUNCTION freshet_private.permitted_slice(stream freshet_private.stream_tables) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN stream.slicing IS NULL OR stream.fingerprint IS NULL THEN 'NULL::text[]' ELSE
    format('CASE WHEN NOT row_security_active(%s::oid)%s THEN slice END', stream.relation::oid,
           CASE WHEN stream.slicing -> 'Filtered' = 'true' THEN
               format(' AND has_table_privilege(%1$s::oid, ''SELECT'') AND NOT row_security_active(%1$s::oid)', stream.captured_tables[1]) END) END;

CREATE OR REPLACE FUNCTION freshet_private.lacked_changes(source int) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN format('SELECT FROM freshet_private.s%s_buffer WHERE xid >= pg_snapshot_xmin(frontier) AND NOT pg_visible_in_snapshot(xid, frontier)', source);

-- For a slice it pays to wait for capture. Only a volatile function then sees what capture has written.
CREATE OR REPLACE FUNCTION freshet_private.define_slice_test(stream freshet_private.stream_tables) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION freshet_private.t%s_is_untouched(frontier pg_snapshot, slice text[]) RETURNS boolean LANGUAGE plpgsql AS %L',
        stream.id, format($body$
BEGIN
    IF %s THEN
        PERFORM FROM freshet_private.stream_tables WHERE id = %s AND build = %s AND NOT EXISTS (%s AND %s OFFSET 0);
    END IF;
    RETURN FOUND;
END$body$, CASE WHEN stream.fenced THEN 'freshet_private.fence(least(''250ms'', freshet_private.interval_setting(''freshet.max_wait'', ''2s'')))' ELSE 'true' END,
        stream.id, stream.build, freshet_private.lacked_changes((SELECT source FROM freshet_private.consumers WHERE id = stream.id)), stream.slicing ->> 'Test'));
END $$;

CREATE OR REPLACE FUNCTION freshet_private.is_current_body(stream freshet_private.stream_tables) RETURNS text
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT format($body$
DECLARE
    stored_at pg_snapshot;
    is_idle   boolean;
BEGIN
    -- Taking a new lock, as pg_relation_is_updatable does, has the session hear of DDL.
    IF (current_setting('transaction_isolation') = 'read committed' AND pg_current_xact_id_if_assigned() IS NULL AND NOT pg_is_in_recovery()%2$s
        AND pg_relation_is_updatable('freshet_private.installation', false) IS NOT NULL) IS NOT TRUE THEN
        RETURN false;
    END IF;
    is_idle := %1$s;
    IF is_idle OR slice IS NOT NULL THEN
        SELECT frontier, is_idle AND %5$s
        INTO stored_at, is_idle FROM freshet_private.progress WHERE id = %3$s AND freshet_private.is_built_while_unchanged(%3$s, %4$s);
    END IF;
    RETURN stored_at IS NOT NULL%6$s AND (is_idle%7$s) IS TRUE;
EXCEPTION WHEN undefined_table OR internal_error THEN
    RETURN false; -- a buffer has been released, or a promotion has left a sequence empty
END$body$,
        CASE WHEN stream.fenced THEN 'pg_current_wal_insert_lsn() - ''0/0'' <= pg_sequence_last_value(''freshet_private.captured'')' ELSE 'true' END,
        -- Joining or leaving a role changes no relation.
        (SELECT string_agg(format(' AND has_table_privilege(%s::oid, %s::oid, %L)', freshet_private.owner_of(stream.relation)::oid, relation, privilege), '')
         FROM (SELECT unnest(stream.watched_relations[3:]), 'SELECT' UNION ALL SELECT unnest(stream.captured_tables), 'TRIGGER') needed (relation, privilege)),
        stream.id, (SELECT string_agg(format('%L::regclass', relation), ', ') FROM unnest(stream.watched_relations) relation),
        coalesce(string_agg(format('NOT EXISTS (%s OFFSET 0)', freshet_private.lacked_changes(s.id)) || CASE s.capture WHEN 'wal' THEN format('
      AND freshet_private.sees_last_batch(''freshet_private.s%s_changed'')', s.id) ELSE '' END,
            E'\n      AND ' ORDER BY s.id), 'true'),
        CASE WHEN stream.families <> '{}' THEN format(' AND freshet_private.rosters(%L) IS NOT NULL', stream.families) END,
        CASE WHEN stream.slicing IS NOT NULL THEN format(' OR slice IS NOT NULL AND freshet_private.t%s_is_untouched(stored_at, slice)', stream.id) END)
    FROM freshet_private.sources s WHERE s.relation = ANY (stream.captured_tables);
END;

CREATE OR REPLACE FUNCTION freshet_private.define_is_current(stream freshet_private.stream_tables) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- No plan hears of a change to a function or a type.
    can_tell CONSTANT boolean := stream.fingerprint IS NOT NULL AND stream.tracked AND NOT stream.clocked AND stream.watched_functions || stream.watched_types = '{}';
BEGIN
    PERFORM freshet_private.define_slice_test(stream) WHERE can_tell AND stream.slicing IS NOT NULL;
    EXECUTE format('
        CREATE OR REPLACE FUNCTION freshet_private.is_current(%1$s, slice text[]) RETURNS boolean LANGUAGE plpgsql STABLE SECURITY DEFINER
        SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
        SET plan_cache_mode = force_generic_plan AS %3$L;
        CREATE OR REPLACE FUNCTION freshet_internal.is_current(row_type %1$s, slice text[]) RETURNS boolean LANGUAGE sql STABLE
        RETURN has_table_privilege(%2$L::regclass, ''SELECT'') AND freshet_private.is_current($1, %4$s);
        GRANT EXECUTE ON FUNCTION freshet_private.is_current(%1$s, text[]), freshet_internal.is_current(%1$s, text[]) TO PUBLIC',
        stream.relation, stream.relation::oid, CASE WHEN can_tell THEN freshet_private.is_current_body(stream) ELSE 'BEGIN RETURN false; END' END,
        freshet_private.permitted_slice(stream));
END $$;
