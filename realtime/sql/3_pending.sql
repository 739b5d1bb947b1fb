-- freshet.pending(NULL::t) returns the stored rows of t to hide and the rows to add. It reaches two overloads
-- that each stream table has, so Postgres's own name resolution picks them, also for a statement prepared long ago:
--
--   freshet_private.pending   runs as the table's owner. A reader may execute it but cannot name it.
--   freshet_internal.pending  is bound to it by OID, runs as the reader, and applies the reader's rights.
--
-- With a slice, a column's name and a value, it may leave out what concerns the rows with other values.

-- Nothing is ever pending for a plain table that has taken a stream table's name.
CREATE OR REPLACE FUNCTION freshet_internal.pending(anyelement, nested boolean, slice text[]) RETURNS TABLE (hide tid, add anyelement)
LANGUAGE plpgsql STABLE ROWS 1 AS 'BEGIN END';

CREATE OR REPLACE FUNCTION freshet.pending(anyelement, slice text[] DEFAULT NULL) RETURNS TABLE (hide tid, add anyelement)
LANGUAGE plpgsql STABLE ROWS 10 AS $$
DECLARE
    stack  pg_catalog.text;
    nested boolean;
BEGIN
    IF freshet_internal.is_current($1, slice) THEN
        RETURN;
    END IF;
    GET DIAGNOSTICS stack = PG_CONTEXT;
    nested := pg_catalog.strpos(stack, pg_catalog.chr(10)) OPERATOR(pg_catalog.>) 0;
    RETURN QUERY SELECT * FROM freshet_internal.pending($1, nested, slice);
END $$;

CREATE OR REPLACE FUNCTION freshet.live(anyelement) RETURNS SETOF anyelement
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY EXECUTE format('
        WITH freshet_pending AS MATERIALIZED (SELECT * FROM freshet.pending(NULL::%1$s))
        SELECT * FROM %1$s WHERE ctid NOT IN (SELECT hide FROM freshet_pending WHERE hide IS NOT NULL)
        UNION ALL SELECT (add).* FROM freshet_pending WHERE hide IS NULL', pg_typeof($1));
END $$;

-- The condition that a table's policies put on the current role's reads, as Postgres combines them.
CREATE OR REPLACE FUNCTION freshet_internal.policy_condition(relation regclass) RETURNS text
LANGUAGE sql STABLE
SET search_path = '' SET DateStyle = 'ISO' SET IntervalStyle = 'iso_8601' SET extra_float_digits = 1 SET standard_conforming_strings = on
RETURN (SELECT concat_ws(' AND ', '(' || coalesce(string_agg(test, ' OR ') FILTER (WHERE polpermissive), 'false') || ')',
                         string_agg(test, ' AND ') FILTER (WHERE NOT polpermissive))
        FROM pg_policy, LATERAL (SELECT '(' || pg_get_expr(polqual, polrelid) || ')') q (test)
        WHERE polrelid = relation AND polcmd IN ('r', '*')
          AND EXISTS (SELECT FROM unnest(polroles) role WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END));

-- The pending changes that a table's policies let the current role see. A printed plan would show the others.
CREATE OR REPLACE FUNCTION freshet_internal.admitted(relation regclass, path text, hidden tid[], added anyarray)
RETURNS TABLE (hide tid, add anyelement) LANGUAGE plpgsql STABLE ROWS 10
SET search_path = pg_catalog, pg_temp SET debug_print_plan = off
SET standard_conforming_strings = on SET transform_null_equals = off SET array_nulls = on AS $$
DECLARE
    query text;
BEGIN
    IF hidden IS NULL AND added IS NULL THEN
        RETURN;
    END IF;
    query := format('SELECT ctid, NULL::%1$s FROM %1$s WHERE ctid = ANY ($1)
                     UNION ALL SELECT NULL, ROW(%2$s.*)::%1$s FROM pg_catalog.unnest($2) %2$s WHERE %3$s',
                    freshet_internal.qualified(relation),
                    quote_ident((pg_identify_object_as_address('pg_class'::regclass, relation, 0)).object_names[2]),
                    freshet_internal.policy_condition(relation));
    PERFORM set_config('search_path', path, true); -- for the functions that the policies call
    RETURN QUERY EXECUTE query USING hidden, added;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.define_pending(stream freshet_private.stream_tables) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    with_delta CONSTANT text := CASE WHEN stream.fingerprint IS NOT NULL AND stream.tracked THEN format($body$
    IF plan.frontier IS NOT NULL THEN
        BEGIN
            change := freshet_internal.t%s_b%s_delta(plan.frontier, false, slice);
            IF change.changes > 0 OR change.ranged OR %4$s THEN
                plan.obstacle := freshet_internal.late_obstacle(%1$s, plan.rosters, plan.tables);
            END IF;
        EXCEPTION WHEN OTHERS THEN
            -- The message may quote a source's row.
            plan.obstacle := CASE WHEN SQLSTATE = 'FR003' THEN SQLERRM ELSE 'computing them failed with SQLSTATE ' || SQLSTATE END;
        END;
        IF plan.obstacle IS NULL THEN
            IF change.hide IS NOT NULL OR change.add IS NOT NULL THEN
                RETURN QUERY SELECT unnest(change.hide), NULL::%3$s
                             UNION ALL SELECT NULL, ROW(added.*)::%3$s FROM unnest(change.add) added;
            END IF;
            RETURN;
        END IF;
    END IF;$body$, stream.id, stream.build, stream.relation, stream.clocked::text) END;
BEGIN
    PERFORM freshet_private.define_as_owner(stream,
        format('pending(%s, relation regclass, nested boolean, may_read boolean, slice text[])', stream.relation),
        format('RETURNS TABLE (hide tid, add %s) STABLE ROWS 10', stream.relation), format($body$
DECLARE
    plan   record;
    change record;
BEGIN
    plan := freshet_internal.plan_answer(%1$s, %2$s, relation, nested, may_read, row_security_active(relation));%3$s
    IF plan.obstacle IS NOT NULL AND freshet_internal.fall_back(relation, plan.obstacle) THEN
        RETURN QUERY EXECUTE format('SELECT ctid, NULL::%%1$s FROM %%1$s WHERE %%3$s UNION ALL SELECT NULL, ROW(q.*)::%%1$s FROM %%2$s q WHERE %%3$s',
                                    freshet_internal.qualified(relation), freshet_internal.locked_rows(%1$s, %4$L), %5$L);
    END IF;
END$body$, stream.id, stream.build, with_delta, freshet_internal.qualified(stream.query), freshet_private.is_thawed(stream)));
    PERFORM freshet_private.define_is_current(stream);
    EXECUTE format($definition$
        CREATE OR REPLACE FUNCTION freshet_internal.pending(row_type %1$s, nested boolean, slice text[]) RETURNS TABLE (hide tid, add %1$s)
        LANGUAGE sql STABLE
        BEGIN ATOMIC
            SELECT * FROM %4$s p WHERE NOT row_security_active(%2$L::regclass)
            UNION ALL
            SELECT admitted.*
            FROM (SELECT array_agg(p.hide) FILTER (WHERE p.hide IS NOT NULL), array_agg(p.add) FILTER (WHERE p.hide IS NULL)
                  FROM %4$s p) every (hidden, added),
                 freshet_internal.admitted(%2$L::regclass, %3$L, hidden, added) admitted
            WHERE row_security_active(%2$L::regclass);
        END;
        GRANT EXECUTE ON FUNCTION freshet_internal.pending(%1$s, boolean, text[]), freshet_private.pending(%1$s, regclass, boolean, boolean, text[]) TO PUBLIC
        $definition$, stream.relation, stream.relation::oid, stream.settings ->> 'search_path',
        format('freshet_private.pending($1, %1$L::regclass, $2, has_table_privilege(%1$L::regclass, ''SELECT''), %2$s)', stream.relation::oid,
               freshet_private.permitted_slice(stream)));
END $$;
