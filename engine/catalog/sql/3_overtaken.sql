-- A query locks its tables and then takes its snapshot. Reads and refreshes have their snapshot first, and DDL can come in between:
-- a rewritten table then looks empty to them, and a name means something else. So they ask afterwards whether that has happened.

-- Whether a catalog's row has a later version, whatever the snapshot.
CREATE OR REPLACE FUNCTION freshet_private.is_superseded(catalog text, place tid, ended_by xid) RETURNS boolean
LANGUAGE sql
RETURN CASE WHEN ended_by <> '0' THEN currtid2(catalog, place) <> place ELSE false END;

-- Whether one of some tables has been truncated or rewritten since the snapshot, or has had a chunk's compression changed.
CREATE OR REPLACE FUNCTION freshet_private.was_rewritten(tables oid[]) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    found_in record;
BEGIN
    SELECT bool_or(pg_relation_filenode(oid) IS DISTINCT FROM relfilenode) AS other_file, bool_or(relhassubclass) AS children
    INTO found_in FROM pg_class WHERE oid = ANY (tables) AND relkind = 'r' AND relfilenode <> 0;
    IF found_in.other_file OR found_in.children IS NOT TRUE THEN
        RETURN found_in.other_file IS TRUE;
    ELSIF NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'timescaledb') THEN
        RETURN false;
    END IF;
    -- A plan scans the parts that a chunk has now.
    RETURN EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                   JOIN _timescaledb_catalog.hypertable h ON schema_name = nspname AND table_name = relname
                   JOIN _timescaledb_catalog.chunk ON hypertable_id = h.id
                   WHERE c.oid = ANY (tables) AND freshet_private.is_superseded('_timescaledb_catalog.chunk', chunk.ctid, chunk.xmax));
END $$;

-- Whether something that a stream table's query rests on has been renamed or replaced since the snapshot.
CREATE OR REPLACE FUNCTION freshet_private.was_redefined(stream freshet_private.stream_tables) RETURNS boolean
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    captured CONSTANT oid[] := stream.captured_tables;
    columns  CONSTANT bigint[] := stream.watched_columns;
BEGIN
    IF EXISTS (SELECT FROM pg_class WHERE oid = ANY (captured)
               AND (pg_identify_object_as_address('pg_class'::regclass, oid, 0)).object_names
                   IS DISTINCT FROM ARRAY[(SELECT nspname FROM pg_namespace WHERE oid = relnamespace), relname]::text[])
       OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = ANY (captured) AND attnum > 0 AND xmax <> '0'
                  AND freshet_private.column_key(attrelid, attnum) = ANY (columns)
                  AND (pg_identify_object_as_address('pg_class'::regclass, attrelid, attnum)).object_names[3] IS DISTINCT FROM attname) THEN
        RETURN true;
    ELSIF stream.watched_relations[3:] <@ captured AND stream.watched_functions || stream.watched_types = '{}' THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM pg_rewrite WHERE ev_class = ANY (stream.watched_relations[3:]) AND freshet_private.is_superseded('pg_rewrite', ctid, xmax))
        OR EXISTS (SELECT FROM pg_proc WHERE oid = ANY (stream.watched_functions) AND freshet_private.is_superseded('pg_proc', ctid, xmax))
        OR EXISTS (SELECT FROM pg_enum WHERE enumtypid = ANY (stream.watched_types) AND freshet_private.is_superseded('pg_enum', ctid, xmax))
        OR EXISTS (SELECT FROM pg_type t JOIN pg_attribute a ON attrelid = typrelid
                   WHERE t.oid = ANY (stream.watched_types) AND freshet_private.is_superseded('pg_attribute', a.ctid, a.xmax));
END $$;

-- Whether some tables have lost one of their known children by now, or have had another attached. It is volatile to see that.
-- One that was created as a child has no rows that an earlier snapshot could see.
CREATE OR REPLACE FUNCTION freshet_private.has_other_children(roots oid[], known oid[]) RETURNS boolean
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    present CONSTANT oid[] := ARRAY(SELECT freshet_private.family(root) FROM unnest(roots) root);
BEGIN
    RETURN EXISTS (SELECT unnest(known) EXCEPT SELECT unnest(present))
        OR EXISTS (SELECT FROM (SELECT unnest(present) EXCEPT SELECT unnest(known)) newcomer (child)
                   JOIN pg_inherits link ON inhrelid = child AND NOT inhdetachpending
                   JOIN pg_class c ON c.oid = child AND relkind <> 'p'
                   JOIN pg_attribute birth ON attrelid = child AND attname = 'tableoid'
                   WHERE NOT link.xmin = birth.xmin);
END $$;

-- Whether a stream table's query, planned now, would see other rows than its tables had at the snapshot.
CREATE OR REPLACE FUNCTION freshet_internal.is_overtaken(target int) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    roots CONSTANT oid[] := ARRAY(SELECT freshet_private.tables_under(freshet_private.query_view(target)));
    known CONSTANT oid[] := ARRAY(SELECT freshet_private.family(root) FROM unnest(roots) root);
BEGIN
    RETURN freshet_private.was_rewritten(known) OR freshet_private.has_other_children(roots, known);
END $$;
