-- The first key of each kind of advisory lock.
CREATE OR REPLACE FUNCTION freshet_internal.lock_class(kind text) RETURNS int
LANGUAGE sql IMMUTABLE
RETURN 1179800392 + array_position(
    ARRAY['leader', 'table', 'round', 'reader waits', 'node', 'announcement', 'name', 'heard', 'pipeline'], kind);

CREATE OR REPLACE FUNCTION freshet_internal.qualified(relation oid) RETURNS text
LANGUAGE sql STABLE
RETURN (pg_identify_object('pg_class'::regclass, relation, 0)).identity;

CREATE OR REPLACE FUNCTION freshet_private.owner_of(relation oid) RETURNS regrole
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT relowner::regrole FROM pg_class WHERE oid = relation);
END $$;

CREATE OR REPLACE FUNCTION freshet_private.column_key(relation oid, attnum int) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN relation::bigint * 2048 + attnum;

-- The view that holds a stream table's query, or NULL if it has been dropped.
CREATE OR REPLACE FUNCTION freshet_private.query_view(id int) RETURNS regclass
LANGUAGE sql STABLE
RETURN (SELECT s.query FROM freshet_private.stream_tables s JOIN pg_class c ON c.oid = s.query WHERE s.id = query_view.id);

-- That view's name: its table's, after its id if another has that.
CREATE OR REPLACE FUNCTION freshet_private.view_name(stream freshet_private.stream_tables) RETURNS name
LANGUAGE sql STABLE
RETURN (SELECT CASE WHEN to_regclass('"stream table".' || quote_ident(wanted)) <> coalesce(stream.query, 0)
                    THEN (stream.id::text || ' ' || wanted)::name ELSE wanted END
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, LATERAL (SELECT (nspname || '.' || relname)::name) w (wanted)
        WHERE c.oid = stream.relation);

-- A view's query with every name qualified and every literal in a form that any session reads alike.
CREATE OR REPLACE FUNCTION freshet_private.canonical(view oid) RETURNS text
LANGUAGE sql STABLE
SET search_path = '' SET DateStyle = 'ISO' SET IntervalStyle = 'iso_8601' SET extra_float_digits = 1
SET standard_conforming_strings = on SET quote_all_identifiers = off
RETURN rtrim(pg_get_viewdef(view), ';');

-- Buffers and deltas hold rows that a domain would refuse, so they use its base type.
CREATE OR REPLACE FUNCTION freshet_private.base_type(INOUT type oid, INOUT modifier int)
LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH RECURSIVE chain (type, modifier, depth) AS (
        SELECT type, modifier, 0
        UNION ALL
        SELECT t.typbasetype, t.typtypmod, depth + 1
        FROM chain JOIN pg_type t ON t.oid = chain.type AND t.typtype = 'd')
    SELECT type, modifier FROM chain ORDER BY depth DESC LIMIT 1;
END;

CREATE OR REPLACE FUNCTION freshet_private.collate_clause(id oid) RETURNS text
LANGUAGE sql STABLE
RETURN coalesce((SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname)
                 FROM pg_collation WHERE oid = id AND collname <> 'default'), '');

-- Default privileges must not open what Freshet creates.
CREATE OR REPLACE FUNCTION freshet_private.close_relation(relation regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    grantee oid;
BEGIN
    FOR grantee IN
        SELECT DISTINCT a.grantee FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.oid = relation AND a.grantee <> c.relowner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', relation,
                       CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END);
    END LOOP;
END $$;

-- Drops the private objects whose names match a pattern.
CREATE OR REPLACE FUNCTION freshet_private.drop_objects(pattern text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    schemas CONSTANT oid[] := ARRAY['freshet_internal'::regnamespace, 'freshet_private'::regnamespace];
    command text;
BEGIN
    FOR command IN
        SELECT format('DROP FUNCTION IF EXISTS %s', oid::regprocedure)
        FROM pg_proc WHERE pronamespace = ANY (schemas) AND proname ~ pattern
        UNION ALL
        SELECT format('DROP %s IF EXISTS %s CASCADE',
                      CASE relkind WHEN 'r' THEN 'TABLE' WHEN 'S' THEN 'SEQUENCE' ELSE 'TYPE' END,
                      oid::regclass)
        FROM pg_class WHERE relnamespace = ANY (schemas) AND relname ~ pattern AND relkind IN ('r', 'c', 'S')
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

-- Netting needs one row of a group of identical ones, whatever their types.
CREATE OR REPLACE FUNCTION freshet_internal.keep_first(anyelement, anyelement) RETURNS anyelement
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS 'BEGIN RETURN $1; END';

CREATE OR REPLACE AGGREGATE freshet_internal.any_of(anyelement) (
    SFUNC = freshet_internal.keep_first, STYPE = anyelement,
    COMBINEFUNC = freshet_internal.keep_first, PARALLEL = SAFE);

-- Chooses between a fresh and a cached plan for the next statements of a delta program.
CREATE OR REPLACE FUNCTION freshet_internal.plan_afresh(afresh boolean) RETURNS text
LANGUAGE sql
RETURN set_config('plan_cache_mode', CASE WHEN afresh THEN 'force_custom_plan' ELSE 'force_generic_plan' END, true);

-- With 'off', leaves plain index scans, which unlike bitmap scans clear the entries of dead rows as they go.
CREATE OR REPLACE FUNCTION freshet_internal.allow_scans(allowed text) RETURNS text
LANGUAGE sql
RETURN set_config('enable_seqscan', set_config('enable_bitmapscan', allowed, true), true);
