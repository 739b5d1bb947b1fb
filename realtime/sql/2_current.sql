-- Most reads find nothing pending. is_current proves that with one query, and leaves every other case to plan_read.

CREATE OR REPLACE FUNCTION freshet_internal.is_current(anyelement) RETURNS boolean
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

CREATE OR REPLACE FUNCTION freshet_private.is_current_body(stream freshet_private.stream_tables) RETURNS text
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT format($body$
BEGIN
    -- Taking a new lock, as pg_relation_is_updatable does, has the session hear of DDL.
    IF (current_setting('transaction_isolation') = 'read committed' AND pg_current_xact_id_if_assigned() IS NULL AND NOT pg_is_in_recovery()%s%s
        AND pg_relation_is_updatable('freshet_private.installation', false) IS NOT NULL) IS NOT TRUE THEN
        RETURN false;
    END IF;
    PERFORM FROM freshet_private.progress%s
    WHERE id = %s AND frontier IS NOT NULL AND freshet_private.is_built_while_unchanged(%4$s, %s)%s;
    RETURN FOUND%s;
EXCEPTION WHEN undefined_table OR internal_error THEN
    RETURN false; -- a buffer has been released, or a promotion has left a sequence empty
END$body$,
        CASE WHEN stream.fenced THEN ' AND pg_current_wal_insert_lsn() - ''0/0'' <= pg_sequence_last_value(''freshet_private.captured'')' END,
        -- Joining or leaving a role changes no relation.
        (SELECT string_agg(format(' AND has_table_privilege(%s::oid, %s::oid, %L)', freshet_private.owner_of(stream.relation)::oid, relation, privilege), '')
         FROM (SELECT unnest(stream.watched_relations[3:]), 'SELECT' UNION ALL SELECT unnest(stream.captured_tables), 'TRIGGER') needed (relation, privilege)),
        CASE WHEN stream.fenced THEN ', freshet_private.capture_position' END, stream.id,
        (SELECT string_agg(format('%L::regclass', relation), ', ') FROM unnest(stream.watched_relations) relation),
        -- Our snapshot sees all of a WAL buffer if no batch for it came after the position that the snapshot sees.
        string_agg(format('
      AND NOT EXISTS (SELECT FROM freshet_private.s%s_buffer WHERE xid >= pg_snapshot_xmin(frontier) AND NOT pg_visible_in_snapshot(xid, frontier) OFFSET 0)', s.id)
                   || CASE s.capture WHEN 'wal' THEN format('
      AND coalesce(pg_sequence_last_value(''freshet_private.s%s_changed''), 0) <= lsn - ''0/0''', s.id) ELSE '' END, '' ORDER BY s.id),
        CASE WHEN stream.families <> '{}' THEN format(' AND freshet_private.rosters(%L) IS NOT NULL', stream.families) END)
    FROM freshet_private.sources s WHERE s.relation = ANY (stream.captured_tables);
END;

CREATE OR REPLACE FUNCTION freshet_private.define_is_current(stream freshet_private.stream_tables) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('
        CREATE OR REPLACE FUNCTION freshet_private.is_current(%1$s) RETURNS boolean LANGUAGE plpgsql STABLE SECURITY DEFINER
        SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS %3$L;
        CREATE OR REPLACE FUNCTION freshet_internal.is_current(%1$s) RETURNS boolean LANGUAGE sql STABLE
        RETURN has_table_privilege(%2$L::regclass, ''SELECT'') AND freshet_private.is_current($1);
        GRANT EXECUTE ON FUNCTION freshet_private.is_current(%1$s), freshet_internal.is_current(%1$s) TO PUBLIC',
        stream.relation, stream.relation::oid,
        CASE WHEN stream.fingerprint IS NOT NULL AND stream.tracked AND NOT stream.clocked AND stream.watched_functions || stream.watched_types = '{}'
             THEN freshet_private.is_current_body(stream) ELSE 'BEGIN RETURN false; END' END);
END $$;
