-- A query locks its tables and then takes its snapshot. Reads and refreshes have their snapshot first, so a table that
-- is rewritten before they lock it looks empty to them. They ask afterwards whether that has happened.

-- Whether one of some tables has been truncated or rewritten since the snapshot, or has had a chunk's compression changed.
CREATE OR REPLACE FUNCTION freshet_internal.was_rewritten(tables oid[]) RETURNS boolean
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
    -- A plan scans the parts that a chunk has now. currtid2 finds the latest version of a row, whatever the snapshot.
    RETURN EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                   JOIN _timescaledb_catalog.hypertable h ON schema_name = nspname AND table_name = relname
                   JOIN _timescaledb_catalog.chunk ON hypertable_id = h.id
                   WHERE c.oid = ANY (tables) AND CASE WHEN chunk.xmax <> '0' THEN currtid2('_timescaledb_catalog.chunk', chunk.ctid) <> chunk.ctid END);
END $$;
