-- What the compiler needs to know of a column's type.
CREATE OR REPLACE FUNCTION freshet_private.column_facts(a pg_attribute) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    base     CONSTANT record := freshet_private.base_type(a.atttypid, a.atttypmod);
    type     CONSTANT pg_type := (SELECT t FROM pg_type t WHERE oid = base.type);
    declared CONSTANT text := format_type(base.type, base.modifier);
    builtin  CONSTANT text := CASE WHEN type.typnamespace = 'pg_catalog'::regnamespace THEN type.typname ELSE '' END;
    bytewise CONSTANT boolean := coalesce((SELECT collisdeterministic FROM pg_collation WHERE oid = a.attcollation), true);
    hashable boolean := true;
BEGIN
    BEGIN
        EXECUTE format('SELECT hash_record_extended(ROW(NULL::%s), 0)', declared);
    EXCEPTION WHEN undefined_function THEN
        hashable := false;
    END;
    RETURN jsonb_build_object(
        'Name', a.attname, 'Type', declared, 'Collate', freshet_private.collate_clause(a.attcollation),
        'Builtin', builtin, 'Domain', base.type <> a.atttypid, 'Hashable', hashable,
        'Exact', type.typtype = 'e' OR builtin IN ('bool', 'int2', 'int4', 'int8', 'oid', 'uuid', 'date', 'time', 'timestamp', 'timestamptz', 'bytea')
              OR builtin IN ('text', 'varchar', 'name') AND bytewise
              OR builtin IN ('numeric', 'bpchar') AND base.modifier >= 0 AND bytewise,
        'MaxBytes', CASE WHEN hashable AND builtin NOT IN ('xid', 'cid', 'aclitem') AND type.typlen > 0 THEN type.typlen + 8
                         WHEN builtin = 'numeric' THEN 600 -- a thousand digits
                         WHEN builtin IN ('varchar', 'bpchar') AND base.modifier > 0 THEN 4 * base.modifier END,
        'Equal', coalesce((SELECT format('OPERATOR(%s.=)', oprnamespace::regnamespace) FROM pg_operator
                           WHERE oprname = '=' AND oprleft = type.oid AND oprright = type.oid
                             AND oprnamespace = type.typnamespace AND builtin = ''), '='));
END $$;

CREATE OR REPLACE FUNCTION freshet_private.columns_of(relation oid) RETURNS SETOF pg_attribute
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attnum;
END;

-- The columns of a query under a search path, or NULL and Postgres's complaint. Nothing is planned or run.
CREATE OR REPLACE FUNCTION freshet_private.describe(query text, path text, OUT columns jsonb, OUT complaint text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('search_path', path, true);
    EXECUTE 'CREATE VIEW freshet_private.described AS ' OPERATOR(pg_catalog.||) query;
    SET LOCAL search_path = pg_catalog, pg_temp;
    columns := (SELECT coalesce(jsonb_agg(freshet_private.column_facts(a)), '[]')
                FROM freshet_private.columns_of(to_regclass('freshet_private.described')) a);
    RAISE SQLSTATE 'FR000'; -- takes the view away again
EXCEPTION
WHEN SQLSTATE 'FR000' THEN NULL;
WHEN syntax_error_or_access_rule_violation OR feature_not_supported OR program_limit_exceeded THEN complaint := SQLERRM;
END $$;

-- The compiler's input for a stream table's present build.
CREATE OR REPLACE FUNCTION freshet_private.query_facts(target int) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    stream CONSTANT freshet_private.stream_tables := (SELECT s FROM freshet_private.stream_tables s WHERE id = target);
    view   CONSTANT oid := freshet_private.query_view(target);
    called CONSTANT oid[] := ARRAY(SELECT freshet_private.functions_under(view));
    -- Printing the query locks its tables, so their names stay as they are from here on.
    query  CONSTANT text := freshet_private.canonical(view);
BEGIN
    IF NOT (SELECT freshet_private.is_built(stream)) THEN
        RAISE 'a source changed while the build started' USING ERRCODE = 'serialization_failure';
    END IF;
    RETURN jsonb_build_object(
        'ID', target, 'Build', stream.build, 'SQL', query,
        'SearchPath', stream.settings ->> 'search_path', 'Table', stream.relation::text, 'View', view::regclass::text,
        'Columns', (SELECT jsonb_agg(freshet_private.column_facts(a)) FROM freshet_private.columns_of(stream.relation) a),
        'Untracked', coalesce(freshet_private.untrackable(view, freshet_private.owner_of(stream.relation)),
            (SELECT format('%s() reads the time', f.proname) FROM pg_proc f, pg_proc clock
             WHERE f.oid = ANY (called) AND clock.oid = ANY (called) AND freshet_private.reads_clock(clock)
               AND f.prosqlbody::text ~ format(' :funcid %s ', clock.oid) LIMIT 1)),
        'Clocked', freshet_private.uses_clock(view),
        'Freezes', freshet_private.freezes(stream),
        'Timescale', (SELECT jsonb_agg(proname) FROM (SELECT proname FROM pg_proc WHERE oid = ANY (called)
                                                      GROUP BY proname HAVING bool_and(freshet_private.is_timescales(oid))) theirs),
        'Aggregates', (SELECT jsonb_agg(proname) FROM pg_proc WHERE oid = ANY (called) AND prokind = 'a'),
        'SetReturning', (SELECT jsonb_agg(proname) FROM pg_proc WHERE oid = ANY (called) AND proretset),
        'Relations', (
            SELECT jsonb_agg(jsonb_build_object(
                'Schema', n.nspname, 'Name', c.relname, 'Qualified', c.oid::regclass::text,
                'ColumnNames', (SELECT jsonb_agg(attname) FROM freshet_private.columns_of(c.oid)),
                'View', CASE c.relkind WHEN 'v' THEN freshet_private.canonical(c.oid) END,
                'Used', (SELECT jsonb_agg(freshet_private.column_facts(a)) FROM freshet_private.columns_under(view, c.oid) a
                         WHERE c.relkind <> 'v'),
                'Indexed', (SELECT jsonb_agg(attname) FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
                            WHERE indrelid = c.oid AND indisvalid AND indpred IS NULL),
                'Rows', (SELECT sum(greatest(reltuples, 0))::bigint FROM pg_class
                         WHERE oid IN (SELECT freshet_private.family(c.oid)) AND relkind = 'r'),
                'Buffer', (
                    SELECT jsonb_build_object(
                        'Source', s.id, 'Fenced', s.capture = 'wal',
                        'TimeColumn', (SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = s.time_column),
                        'Attnums', (SELECT jsonb_object_agg(attname, attnum) FROM freshet_private.columns_of(s.relation)))
                    FROM freshet_private.sources s WHERE s.relation = c.oid)) ORDER BY c.oid)
            FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE c.oid <> view AND c.oid IN (SELECT relation FROM freshet_private.views_under(view)
                                              UNION SELECT freshet_private.tables_under(view))));
END $$;

-- The tables to capture for a stream table, after checking that its owner may have that done.
CREATE OR REPLACE FUNCTION freshet_private.capture_needs(target int) RETURNS TABLE (relation oid, columns smallint[])
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    stream CONSTANT freshet_private.stream_tables := (SELECT s FROM freshet_private.stream_tables s WHERE id = target);
    view   CONSTANT oid := freshet_private.query_view(target);
    owner  CONSTANT oid := freshet_private.owner_of(stream.relation);
BEGIN
    PERFORM freshet_private.check_query(view, owner, stream.materialized_only);
    RETURN QUERY SELECT * FROM freshet_private.tables_to_capture(view)
    WHERE NOT stream.materialized_only OR freshet_private.untrackable(view, owner) IS NULL;
END $$;

-- Starts a build: takes its number and the fingerprint of what the compiler is about to read.
CREATE OR REPLACE FUNCTION freshet_private.begin_build(target int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    stream freshet_private.stream_tables;
BEGIN
    PERFORM freshet_private.discard_build(target), freshet_private.define_entries(target);
    stream := freshet_private.watching((SELECT s FROM freshet_private.stream_tables s WHERE id = target));
    DELETE FROM freshet_private.consumers WHERE id = target;
    WITH needs AS (
        SELECT s.id AS source, s.capture, s.columns @> n.columns AND s.seal = freshet_private.capture_seal(s) AS whole
        FROM freshet_private.capture_needs(target) n LEFT JOIN freshet_private.sources s ON s.relation = n.relation
    ), consuming AS (
        INSERT INTO freshet_private.consumers SELECT target, source FROM needs WHERE whole)
    UPDATE freshet_private.stream_tables
    SET watched_relations = stream.watched_relations, watched_columns = stream.watched_columns,
        watched_functions = stream.watched_functions, watched_types = stream.watched_types,
        captured_tables = stream.captured_tables, families = stream.families, fingerprint = stream.fingerprint,
        fenced = EXISTS (SELECT FROM needs WHERE capture = 'wal')
    WHERE id = target AND NOT EXISTS (SELECT FROM needs WHERE whole IS NOT TRUE);
    IF NOT FOUND THEN
        RAISE 'a source changed while capture started' USING ERRCODE = 'serialization_failure';
    END IF;
END $$;

-- Installs a compiled program as the build that begin_build started.
CREATE OR REPLACE FUNCTION freshet_private.install_build(
    target int, setup text[], refresh_body text, is_tracked boolean, reason text, explanation jsonb, shape jsonb)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    stream  freshet_private.stream_tables;
    prefix  text;
    command text;
    state   regclass;
BEGIN
    UPDATE freshet_private.stream_tables SET tracked = is_tracked, recompute_reason = reason, plan = explanation,
        clocked = freshet_private.uses_clock(freshet_private.query_view(target)), ranged = shape -> 'Ranged' = 'true', slicing = nullif(shape -> 'Slicing', 'null'),
        key_columns = CASE WHEN shape -> 'Keys' <> 'null' THEN ARRAY(SELECT attnum FROM freshet_private.columns_of(relation) WHERE shape -> 'Keys' ? attname) END,
        bucket_column = (SELECT attnum FROM freshet_private.columns_of(relation) WHERE attname = shape ->> 'Bucket'),
        bucket_width = nullif(shape ->> 'BucketWidth', '')::interval
    WHERE id = target RETURNING * INTO stream;
    PERFORM freshet_private.check_start_offset(stream);
    PERFORM freshet_private.check_refresh_mode(stream.refresh_mode, reason);
    prefix := format('t%s_b%s_', target, stream.build);
    FOREACH command IN ARRAY setup LOOP
        EXECUTE command;
    END LOOP;
    FOR state IN
        SELECT oid FROM pg_class
        WHERE relnamespace = 'freshet_internal'::regnamespace AND relkind = 'r' AND starts_with(relname, prefix)
    LOOP
        PERFORM freshet_private.close_relation(state);
        EXECUTE format('ALTER TABLE %1$s REPLICA IDENTITY FULL; GRANT SELECT, INSERT, UPDATE, DELETE ON %1$s TO %2$s',
                       state, freshet_private.owner_of(stream.relation));
    END LOOP;
    FOR command IN
        SELECT format('REVOKE ALL ON FUNCTION %1$s FROM %2$s; GRANT EXECUTE ON FUNCTION %1$s TO %3$s', oid::regprocedure,
                      concat_ws(', ', 'PUBLIC', (SELECT string_agg(grantee::regrole::text, ', ') FROM aclexplode(proacl)
                                                 WHERE grantee NOT IN (0, proowner))),
                      freshet_private.owner_of(stream.relation))
        FROM pg_proc WHERE pronamespace = 'freshet_internal'::regnamespace AND starts_with(proname, prefix)
    LOOP
        EXECUTE command;
    END LOOP;
    PERFORM freshet_private.define_as_owner(stream,
        prefix || 'refresh(way text, OUT snapshot pg_snapshot, OUT stateless boolean, '
               || 'OUT changes bigint, OUT ranged boolean, OUT inserted bigint, OUT deleted bigint)', '', refresh_body);
    PERFORM freshet_private.define_pending(stream), freshet_private.define_counter(target), freshet_private.settle(target);
END $$;
