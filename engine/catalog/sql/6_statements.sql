-- Stream DDL. It runs with the caller's rights, search path and transaction.

-- The proxy takes this message as its cue to await the load. INFO is sent whatever the client's settings.
CREATE OR REPLACE FUNCTION freshet_internal.signal_load(relation regclass, created boolean) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE INFO 'stream table % loads once this transaction has committed', relation USING ERRCODE = 'FR001', DETAIL = format('%s, %s', relation::oid, created::text);
END $$;

CREATE OR REPLACE FUNCTION freshet_internal.lookup(name text, missing_ok boolean DEFAULT false) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
DECLARE
    relation CONSTANT regclass := to_regclass(name);
BEGIN
    IF relation IS NULL AND missing_ok THEN
        RAISE NOTICE 'stream table "%" does not exist, skipping', array_to_string(parse_ident(name), '.');
    ELSIF relation IS NULL THEN
        RAISE 'stream table "%" does not exist', array_to_string(parse_ident(name), '.')
            USING ERRCODE = 'undefined_table', TABLE = coalesce(name, ''), HINT = 'SHOW STREAM TABLES lists them.';
    ELSIF NOT freshet_internal.is_stream_table(relation) THEN
        RAISE '"%" is not a stream table', array_to_string(parse_ident(name), '.')
            USING ERRCODE = 'wrong_object_type', TABLE = name, HINT = 'SHOW STREAM TABLES lists them.';
    END IF;
    RETURN relation;
END $$;

-- Has Postgres check a query and hold it in a view, in a schema where the caller may create.
CREATE OR REPLACE FUNCTION freshet_internal.draft(schema name, columns text[], query text) RETURNS regclass
LANGUAGE plpgsql AS $$
DECLARE
    view  CONSTANT text := format('%I.freshet_draft_%s', schema, pg_backend_pid());
    check_only refcursor;
BEGIN
    -- A cursor takes exactly one statement, checks the caller's rights to it, and runs nothing.
    OPEN check_only FOR EXECUTE query;
    CLOSE check_only;
    BEGIN
        EXECUTE format('CREATE VIEW %s %s AS %s', view,
                       (SELECT '(' || string_agg(quote_ident(c), ', ') || ')' FROM unnest(columns) c), query);
    EXCEPTION
    WHEN invalid_table_definition THEN
        RAISE 'a stream table cannot be temporary or read temporary objects' USING ERRCODE = 'feature_not_supported';
    WHEN duplicate_column THEN
        RAISE '%', SQLERRM USING ERRCODE = 'duplicate_column', HINT = 'Give each column its own name with AS.';
    WHEN syntax_error OR feature_not_supported THEN
        RAISE 'invalid stream table query: %', SQLERRM USING ERRCODE = SQLSTATE,
            HINT = 'Use one SELECT that changes no data, and no more column names than it has columns.';
    END;
    IF (SELECT relnatts FROM pg_class WHERE oid = view::regclass) = 0 THEN
        RAISE 'a stream table needs at least one column' USING ERRCODE = 'invalid_table_definition';
    END IF;
    RETURN view::regclass;
END $$;

-- Gives a table a view's columns. Leading columns that agree stay, and so does each index that still fits.
CREATE OR REPLACE FUNCTION freshet_internal.reshape(relation regclass, view regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    indexes CONSTANT text[] := ARRAY(
        SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = relation AND indexrelid::regclass::text !~ 'freshet_\d+_rows$');
    changes text;
    command text;
BEGIN
    WITH columns AS (
        SELECT attrelid, attname, row_number() OVER (PARTITION BY attrelid ORDER BY attnum) AS position,
               format('%I %s%s', attname, format_type(atttypid, atttypmod),
                      ' COLLATE ' || nullif(attcollation, 0)::regcollation) AS declaration
        FROM pg_attribute WHERE attrelid IN (relation, view) AND attnum > 0 AND NOT attisdropped)
    SELECT string_agg(CASE attrelid WHEN relation THEN 'DROP ' || quote_ident(attname) ELSE 'ADD ' || declaration END,
                      ', ' ORDER BY attrelid = view, position)
    INTO changes FROM columns
    WHERE position >= (SELECT min(position) FROM (SELECT position FROM columns GROUP BY position, declaration
                                                  HAVING count(*) = 1) different);
    IF changes IS NULL THEN
        RETURN;
    END IF;
    FOR command IN
        SELECT format('DROP INDEX %s', indexrelid::regclass) FROM pg_index
        WHERE indrelid = relation AND indexrelid::regclass::text ~ 'freshet_\d+_rows$'
    LOOP
        EXECUTE command;
    END LOOP;
    PERFORM set_config('freshet.refreshing', relation::oid::text, true);
    EXECUTE format('DELETE FROM %1$s; ALTER TABLE %1$s %2$s', relation, changes);
    PERFORM set_config('freshet.refreshing', '', true), set_config('freshet.alerted', '', true);
    FOREACH command IN ARRAY indexes LOOP
        BEGIN
            EXECUTE command;
        EXCEPTION
        WHEN duplicate_table THEN NULL;
        WHEN syntax_error_or_access_rule_violation THEN
            RAISE NOTICE 'dropped an index that no longer fits: %', command;
        END;
    END LOOP;
END $$;

-- Returns whether the query changed.
CREATE OR REPLACE FUNCTION freshet_internal.replace_query(relation regclass, columns text[], query text, options jsonb)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    draft   CONSTANT regclass := freshet_internal.draft(
        (SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = relation), columns, query);
    changed CONSTANT boolean := NOT freshet_internal.has_query(relation, draft);
BEGIN
    IF changed THEN
        PERFORM freshet_internal.reshape(relation, draft);
        PERFORM freshet_internal.register(relation, draft, query, options);
    ELSE
        PERFORM freshet_internal.configure(relation, options, NULL);
    END IF;
    EXECUTE format('DROP VIEW %s', draft);
    RETURN changed;
END $$;

-- if_exists is 'fail', 'skip' or 'replace'.
CREATE OR REPLACE PROCEDURE freshet_internal.create_table(
    name text, columns text[], query text, options jsonb, if_exists text, await boolean)
LANGUAGE plpgsql AS $$
DECLARE
    parts    CONSTANT text[] := parse_ident(name);
    schema   CONSTANT name := coalesce(parts[cardinality(parts) - 1], current_schema());
    full_name text;
    relation regclass;
    draft    regclass;
BEGIN
    IF name IS NULL OR query IS NULL THEN
        RAISE 'a stream table needs a name and a query' USING ERRCODE = 'null_value_not_allowed';
    ELSIF schema IS NULL THEN
        RAISE 'no schema has been selected to create in' USING ERRCODE = 'invalid_schema_name';
    ELSIF schema ~ '^pg_temp' THEN
        RAISE 'a stream table cannot be temporary' USING ERRCODE = 'feature_not_supported', TABLE = name;
    END IF;
    full_name := CASE WHEN cardinality(parts) > 1 THEN name ELSE format('%I.%I', schema, parts[1]) END;
    PERFORM freshet_internal.follow_ddl() WHERE to_regclass(full_name) IS NOT NULL; -- it may be an orphan of CASCADE
    relation := to_regclass(full_name);

    IF relation IS NULL THEN
        draft := freshet_internal.draft(schema, columns, query);
        EXECUTE format('CREATE TABLE %s (LIKE %s)', full_name, draft);
        PERFORM freshet_internal.register(full_name::regclass, draft, query, options);
        EXECUTE format('DROP VIEW %s', draft);
    ELSIF if_exists = 'replace' THEN
        await := freshet_internal.replace_query(freshet_internal.lookup(full_name), columns, query,
            '{"schedule": null, "refresh_mode": null, "materialized_only": null}'::jsonb || options) AND await;
    ELSIF if_exists = 'skip' THEN
        RAISE NOTICE 'relation "%" already exists, skipping', parts[cardinality(parts)] USING ERRCODE = 'duplicate_table';
        RETURN;
    ELSE
        RAISE 'relation "%" already exists', parts[cardinality(parts)] USING ERRCODE = 'duplicate_table', TABLE = name,
            HINT = 'Choose another name, or use CREATE OR REPLACE STREAM TABLE.';
    END IF;
    IF await THEN
        PERFORM freshet_internal.signal_load(full_name::regclass, relation IS NULL);
    END IF;
END $$;

CREATE OR REPLACE PROCEDURE freshet_internal.alter_table(name text, missing_ok boolean, action text, argument text)
LANGUAGE plpgsql AS $$
DECLARE
    relation CONSTANT regclass := freshet_internal.lookup(name, missing_ok);
BEGIN
    IF relation IS NULL THEN
        RETURN;
    END IF;
    CASE action
    WHEN 'SET' THEN
        PERFORM freshet_internal.configure(relation, argument::jsonb, NULL);
    WHEN 'SUSPEND', 'RESUME' THEN
        PERFORM freshet_internal.configure(relation, '{}', action = 'SUSPEND');
    WHEN 'RENAME TO', 'SET SCHEMA', 'OWNER TO' THEN
        -- The work lock comes first, as in a refresh, which would otherwise deadlock with us.
        PERFORM freshet_internal.configure(relation, '{}', NULL);
        EXECUTE format('ALTER TABLE %s %s %s', relation, action,
                       CASE WHEN argument ~* '^(current_user|current_role|session_user)$' THEN argument
                            ELSE quote_ident((parse_ident(argument))[1]) END);
        PERFORM freshet_internal.configure(relation, '{}', NULL), freshet_internal.reset(relation);
        PERFORM freshet_internal.signal_load(relation, false);
    END CASE;
END $$;

CREATE OR REPLACE PROCEDURE freshet_internal.refresh_table(name text, recompute boolean)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM freshet_internal.refresh_owned(freshet_internal.lookup(name), recompute);
END $$;

CREATE OR REPLACE PROCEDURE freshet_internal.drop_tables(names text[], missing_ok boolean, cascade boolean)
LANGUAGE plpgsql AS $$
DECLARE
    targets CONSTANT regclass[] := array_remove(
        ARRAY(SELECT DISTINCT freshet_internal.lookup(name, missing_ok) FROM unnest(names) name), NULL);
BEGIN
    IF targets <> '{}' THEN
        PERFORM freshet_internal.unregister(targets, cascade);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION freshet.create_stream_table(
    name text, query text, schedule text DEFAULT NULL, refresh_mode text DEFAULT NULL, materialized_only boolean DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    CALL freshet_internal.create_table(name, NULL, query,
        jsonb_build_object('schedule', schedule, 'refresh_mode', refresh_mode, 'materialized_only', materialized_only),
        'fail', true);
END $$;

CREATE OR REPLACE FUNCTION freshet.alter_stream_table(
    name text, query text DEFAULT NULL, schedule text DEFAULT NULL, refresh_mode text DEFAULT NULL,
    materialized_only boolean DEFAULT NULL, status text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    relation CONSTANT regclass := freshet_internal.lookup(name);
    options  CONSTANT jsonb := jsonb_strip_nulls(
        jsonb_build_object('schedule', schedule, 'refresh_mode', refresh_mode, 'materialized_only', materialized_only));
BEGIN
    IF lower(status) NOT IN ('active', 'suspended') THEN
        RAISE 'invalid status "%"', status USING ERRCODE = 'invalid_parameter_value', HINT = 'Use ''active'' or ''suspended''.';
    END IF;
    IF query IS NOT NULL THEN
        PERFORM freshet_internal.signal_load(relation, false) WHERE freshet_internal.replace_query(relation, NULL, query, options);
    END IF;
    PERFORM freshet_internal.configure(relation, options, lower(status) = 'suspended');
END $$;

CREATE OR REPLACE FUNCTION freshet.refresh_stream_table(name text) RETURNS void
LANGUAGE plpgsql AS 'BEGIN CALL freshet_internal.refresh_table(name, false); END';

CREATE OR REPLACE FUNCTION freshet.drop_stream_table(name text, cascade boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS 'BEGIN CALL freshet_internal.drop_tables(ARRAY[name], false, cascade); END';
