-- What a query depends on. pg_depend leaves out built-in objects, so functions are read from the
-- stored parse tree, in which constants are bytes and names have their spaces escaped.
-- PL/pgSQL keeps the plans of those that a build calls many times.

-- The view itself and every view beneath it, with its parse tree.
CREATE OR REPLACE FUNCTION freshet_private.views_under(view oid) RETURNS TABLE (relation oid, rule oid, tree text)
LANGUAGE plpgsql STABLE ROWS 2 SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH RECURSIVE found (relation) AS (
        SELECT view
        UNION
        SELECT c.oid FROM found
        JOIN pg_rewrite r ON r.ev_class = found.relation AND r.ev_type = '1'
        JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
                        AND d.refclassid = 'pg_class'::regclass
        JOIN pg_class c ON c.oid = d.refobjid AND c.relkind = 'v')
    SELECT r.ev_class, r.oid, r.ev_action::text
    FROM found JOIN pg_rewrite r ON r.ev_class = found.relation AND r.ev_type = '1';
END $$;

-- The relations other than views that a query names.
CREATE OR REPLACE FUNCTION freshet_private.tables_under(view oid) RETURNS SETOF oid
LANGUAGE plpgsql STABLE ROWS 5 SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT DISTINCT c.oid
    FROM freshet_private.views_under(view) v, regexp_matches(v.tree, ' :rtekind 0 :relid (\d+)', 'g') m
    JOIN pg_class c ON c.oid = m[1]::oid AND c.relkind <> 'v';
END $$;

-- A table and all that inherit from it.
CREATE OR REPLACE FUNCTION freshet_private.family(relation oid) RETURNS SETOF oid
LANGUAGE sql STABLE ROWS 2
BEGIN ATOMIC
    WITH RECURSIVE found (member) AS (
        SELECT relation UNION SELECT inhrelid FROM found JOIN pg_inherits ON inhparent = member)
    SELECT member FROM found;
END;

-- The time column of a TimescaleDB hypertable, or NULL for any other table.
CREATE OR REPLACE FUNCTION freshet_private.hypertable_dimension(relation oid) RETURNS name
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'timescaledb') THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT column_name FROM timescaledb_information.dimensions, pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE c.oid = relation AND hypertable_schema = nspname AND hypertable_name = relname AND dimension_number = 1);
END $$;

CREATE OR REPLACE FUNCTION freshet_private.is_timescales(function oid) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_depend JOIN pg_extension e ON e.oid = refobjid AND deptype = 'e'
               WHERE classid = 'pg_proc'::regclass AND objid = function AND extname = 'timescaledb');

-- The columns of a table that a query reads. A whole-row reference reads them all.
CREATE OR REPLACE FUNCTION freshet_private.columns_under(view oid, relation oid) RETURNS SETOF pg_attribute
LANGUAGE plpgsql STABLE ROWS 5 SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH views AS MATERIALIZED (SELECT * FROM freshet_private.views_under(view))
    SELECT a.* FROM pg_attribute a
    WHERE a.attrelid = columns_under.relation AND a.attnum > 0 AND NOT a.attisdropped
      AND (a.attnum IN (SELECT d.refobjsubid FROM views v JOIN pg_depend d
                            ON d.classid = 'pg_rewrite'::regclass AND d.objid = v.rule
                        WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = columns_under.relation)
           OR EXISTS (SELECT FROM views v, pg_class c
                      WHERE c.oid = columns_under.relation
                        AND v.tree LIKE '% :varattno 0 :vartype ' || c.reltype::text || ' %'))
    ORDER BY a.attnum;
END $$;

-- The functions that a query calls, also through aggregates and SQL-standard function bodies.
CREATE OR REPLACE FUNCTION freshet_private.functions_under(view oid) RETURNS SETOF oid
LANGUAGE plpgsql STABLE ROWS 10 SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH RECURSIVE found (id, tree) AS (
        SELECT 0::oid, tree COLLATE "C" FROM freshet_private.views_under(view)
        UNION
        SELECT p.oid, CASE WHEN p.oid >= 16384 THEN concat(p.prosqlbody::text, (
                          SELECT format(' :funcid %s :funcid %s', aggtransfn::oid, aggfinalfn::oid)
                          FROM pg_aggregate WHERE aggfnoid = p.oid)) END
        FROM found, regexp_matches(found.tree, ' :(?:funcid|opfuncid|aggfnoid|winfnoid) (\d+)', 'g') m
        JOIN pg_proc p ON p.oid = m[1]::oid)
    SELECT DISTINCT id FROM found WHERE id <> 0;
END $$;

-- A type and those that it is made of, through arrays, domains, composites and ranges.
CREATE OR REPLACE FUNCTION freshet_private.type_parts(whole oid) RETURNS SETOF pg_type
LANGUAGE sql STABLE ROWS 2
BEGIN ATOMIC
    WITH RECURSIVE found (type) AS (
        SELECT whole
        UNION
        SELECT part FROM found JOIN pg_type t ON t.oid = found.type AND t.oid >= 16384,
             unnest(ARRAY[t.typelem, t.typbasetype]
                    || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0)
                    || ARRAY(SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid))) part)
    SELECT t.* FROM found JOIN pg_type t ON t.oid = found.type;
END;

-- The types of users that a query's values are made of. A whole-row reference brings in its table's.
CREATE OR REPLACE FUNCTION freshet_private.types_under(view oid) RETURNS TABLE (type oid, kind "char")
LANGUAGE plpgsql STABLE ROWS 1 SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT DISTINCT part.oid, part.typtype
    FROM (SELECT DISTINCT m[1]::oid FROM freshet_private.views_under(view) v,
                 regexp_matches(v.tree, ' :(?:vartype|consttype|resulttype|funcresulttype) (\d+)', 'g') m) used (type),
         freshet_private.type_parts(used.type) part
    WHERE part.oid >= 16384;
END $$;

-- Reading such a value from text checks a domain inside it, and so would run a user's code as the service role.
CREATE OR REPLACE FUNCTION freshet_private.input_runs_code(type oid) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF type < 16384 THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM freshet_private.type_parts((freshet_private.base_type(type, -1)).type) WHERE typtype = 'd');
END $$;

-- The service role parses a query's text, so its literals must be safe to read.
CREATE OR REPLACE FUNCTION freshet_private.check_literals(view oid) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    unsafe CONSTANT regtype := (
        SELECT m[1]::oid FROM freshet_private.views_under(view) v,
               regexp_matches(v.tree, ' :consttype (\d+) [^{}]*:constisnull false', 'g') m
        WHERE freshet_private.input_runs_code(m[1]::oid) LIMIT 1);
BEGIN
    IF unsafe IS NOT NULL THEN
        RAISE 'a stream table''s query cannot hold a literal of type %', unsafe USING ERRCODE = 'feature_not_supported',
            DETAIL = 'The type has a domain inside it.', HINT = 'Build the value with ARRAY[...] or ROW(...).';
    END IF;
END $$;

-- The watermark of a continuous aggregate moves without a write to any source, as the time does.
CREATE OR REPLACE FUNCTION freshet_private.reads_clock(f pg_proc) RETURNS boolean
LANGUAGE sql STABLE
RETURN f.oid < 16384 AND f.provolatile = 's'
       AND (f.proname IN ('now', 'transaction_timestamp', 'statement_timestamp') OR f.proname = 'age' AND f.pronargs = 1)
    OR f.proname = 'cagg_watermark' AND freshet_private.is_timescales(f.oid);

CREATE OR REPLACE FUNCTION freshet_private.uses_clock(view oid) RETURNS boolean
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_proc f
                   WHERE f.oid IN (SELECT freshet_private.functions_under(view)) AND freshet_private.reads_clock(f))
        OR EXISTS (SELECT FROM freshet_private.views_under(view) WHERE tree ~ '\{SQLVALUEFUNCTION :op [0-8] ');
END $$;

-- Whether a function's result follows from its arguments and the settings that a stream table pins.
CREATE OR REPLACE FUNCTION freshet_private.is_deterministic(f pg_proc) RETURNS boolean
LANGUAGE sql STABLE
RETURN CASE
    WHEN f.provolatile = 'v' OR f.prosqlbody::text ~ ' :rtekind 0 |\{SQLVALUEFUNCTION ' THEN false
    WHEN f.provolatile = 'i' THEN true
    WHEN f.oid < 16384 THEN f.proname ~ (
        '^(date|time|interval_|json|(array|row)_to_(json|string)$|to_(char|date|json|number|timestamp|ts)'
        || '|(phrase|plain|websearch_)to_tsquery$|ts_(headline|match_)|quote_|convert|enum_|concat|(anytext|textany)cat$'
        || '|(extract|format|generate_series|in_range|length|make_timestamptz|money|numeric|overlaps|xml)$)')
    -- A C function of an extension is stable for the same reasons as the built-in ones above.
    ELSE f.prosqlbody IS NOT NULL OR f.prolang = (SELECT oid FROM pg_language WHERE lanname = 'c')
END;

-- Why a query's result can change with no change to a table that can be captured, or NULL.
CREATE OR REPLACE FUNCTION freshet_private.untrackable(view oid, owner oid) RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN (SELECT cause FROM (
        SELECT format(CASE f.provolatile WHEN 'v' THEN '%s() is volatile'
                      ELSE '%s() may read tables or the session' END, f.proname)
        FROM pg_proc f
        WHERE f.oid IN (SELECT freshet_private.functions_under(view))
          AND NOT freshet_private.is_deterministic(f) AND NOT freshet_private.reads_clock(f)
        UNION ALL
        -- ANALYZE would call it as the service role, which owns the buffers.
        SELECT format('type %s has a subtype_diff function that is not in C', type::regtype)
        FROM freshet_private.types_under(view) JOIN pg_range ON rngtypid = type JOIN pg_proc f ON f.oid = rngsubdiff
        WHERE f.prolang NOT IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal'))
        UNION ALL
        SELECT cause FROM freshet_private.views_under(view) v, (VALUES
            ('\{TABLESAMPLECLAUSE ', 'TABLESAMPLE picks rows by chance'),
            ('\{ROWMARKCLAUSE ', 'FOR UPDATE and FOR SHARE lock rows'),
            (' :varattno -[1-5] ', 'system columns change without a write'),
            ('\{SQLVALUEFUNCTION :op (9|1\d) ', 'the current role, database or schema depends on the session')
        ) construct (pattern, cause)
        WHERE v.tree ~ pattern
        UNION ALL
        SELECT format('%s %s', freshet_internal.qualified(c.oid), CASE
            WHEN c.oid < 16384 THEN 'is a system catalog'
            WHEN c.relkind = 'f' THEN 'is a foreign table'
            WHEN c.relkind = 'm' THEN 'is a materialized view'
            WHEN c.relkind = 'S' THEN 'is a sequence'
            WHEN c.oid = named AND EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid
                                           AND freshet_private.hypertable_dimension(inhparent) IS NOT NULL)
                THEN 'is a chunk of a hypertable'
            WHEN c.relpersistence <> 'p' THEN 'is not logged, so a crash empties it'
            WHEN c.oid = named AND c.relrowsecurity
                 AND NOT (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE oid = owner)
                 AND (c.relforcerowsecurity OR NOT pg_has_role(owner, c.relowner, 'USAGE'))
                THEN 'has row-level security'
            END)
        FROM freshet_private.tables_under(view) named, freshet_private.family(named) member
        JOIN pg_class c ON c.oid = member
    ) found (cause)
    WHERE cause !~ ' $' LIMIT 1);
END $$;

-- Raises unless an owner may have this query maintained.
CREATE OR REPLACE FUNCTION freshet_private.check_query(view oid, owner oid, materialized_only boolean) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    cause  text := freshet_private.untrackable(view, owner);
    source oid;
BEGIN
    PERFORM freshet_private.check_literals(view);
    IF cause IS NOT NULL AND NOT materialized_only THEN
        RAISE 'the query cannot be kept up to date: %', cause USING ERRCODE = 'feature_not_supported',
            HINT = 'Store the value in a source table, declare a function IMMUTABLE if it is, '
                   'or set materialized_only = true.';
    ELSIF cause IS NOT NULL THEN
        RETURN;
    END IF;
    FOR source IN SELECT freshet_private.tables_under(view) LOOP
        IF NOT has_table_privilege(owner, source, 'TRIGGER')
           OR NOT has_any_column_privilege(owner, source, 'SELECT')
           OR EXISTS (SELECT FROM freshet_private.columns_under(view, source) a
                      WHERE NOT has_column_privilege(owner, source, a.attnum, 'SELECT')) THEN
            RAISE 'permission denied for table %', source::regclass USING ERRCODE = 'insufficient_privilege',
                HINT = format('A stream table''s owner needs: GRANT SELECT, TRIGGER ON %s TO %s;',
                              source::regclass, owner::regrole);
        END IF;
    END LOOP;
END $$;
