-- A query sees some DDL at once, though its snapshot shows the catalog as it was. A read has to notice that.

-- Whether a plain table has other children by inheritance now. Only the planner tells.
CREATE OR REPLACE FUNCTION freshet_private.has_other_heirs(stream freshet_private.stream_tables) RETURNS boolean
LANGUAGE plpgsql STABLE SET constraint_exclusion = off AS $$
DECLARE
    roots CONSTANT oid[] := ARRAY(SELECT oid FROM pg_class WHERE oid = ANY (stream.captured_tables) AND relkind = 'r'
                                  AND freshet_private.hypertable_dimension(oid) IS NULL);
    plan  jsonb;
BEGIN
    IF roots = '{}' THEN
        RETURN false;
    END IF;
    plan := freshet_private.run_as_owner(stream.id, 'EXPLAIN (COSTS OFF, FORMAT JSON) '
        || (SELECT string_agg('SELECT FROM ' || freshet_internal.qualified(root), ' UNION ALL ') FROM unnest(roots) root));
    RETURN ARRAY(SELECT (scanned #>> '{}')::name FROM jsonb_path_query(plan, 'strict $.**."Relation Name"') scanned ORDER BY 1)
        <> ARRAY(SELECT (SELECT relname FROM pg_class WHERE oid = member) FROM unnest(roots) root, freshet_private.family(root) member ORDER BY 1);
END $$;

-- Whether a source has been truncated, rewritten or given other children since the transaction's snapshot.
CREATE OR REPLACE FUNCTION freshet_private.was_restructured(stream freshet_private.stream_tables) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN freshet_private.was_rewritten(freshet_private.source_tables(stream))
        OR EXISTS (SELECT FROM freshet_private.sources s JOIN pg_class c ON c.oid = relation
                   WHERE relation = ANY (stream.families) AND relkind = 'p'
                     AND children <> ARRAY(SELECT relid::oid FROM pg_partition_tree(relation) WHERE isleaf ORDER BY 1))
        OR freshet_private.has_other_heirs(stream);
END $$;

-- Volatile, so that it sees DDL that came after the reader's snapshot, as the delta's searches of the sources do.
CREATE OR REPLACE FUNCTION freshet_private.has_rosters(families oid[], expected text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT freshet_private.rosters(families) = expected) IS TRUE;
END $$;

-- Why a delta that has just searched the sources cannot be trusted, or NULL. rosters and tables are from plan_answer.
CREATE OR REPLACE FUNCTION freshet_internal.late_obstacle(target int, rosters text, tables oid[]) RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    stream freshet_private.stream_tables;
BEGIN
    SELECT * INTO stream FROM freshet_private.stream_tables WHERE id = target;
    IF freshet_private.was_redefined(stream) THEN
        RETURN 'the definition of a source changed';
    ELSIF freshet_private.was_rewritten(tables) OR rosters <> '' AND NOT freshet_private.has_rosters(stream.families, rosters) THEN
        RETURN 'a source was truncated or its partitions changed';
    END IF;
    RETURN NULL;
END $$;
