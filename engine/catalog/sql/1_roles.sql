-- Acting for other roles.
--
-- A SECURITY DEFINER function cannot tell who called it: the session's role may be running another role's code.
-- So those that matter stand in freshet_private, where nobody can name them. Each has an entry that is bound
-- to it by OID, runs as its caller, and checks or passes on current_user.

CREATE OR REPLACE FUNCTION freshet_internal.check_owner(relation regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_has_role((SELECT relowner FROM pg_class WHERE oid = relation), 'USAGE') IS NOT TRUE THEN
        RAISE 'must be owner of table %', relation USING ERRCODE = 'insufficient_privilege';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.check_can_act_as(owner regrole) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT pg_has_role(owner, 'USAGE') THEN
        RAISE 'Freshet''s service role cannot act as role %', owner USING ERRCODE = 'insufficient_privilege',
            HINT = format('Run: GRANT %s TO %I;', owner, current_user);
    END IF;
END $$;

-- The settings that can change what a query returns.
CREATE OR REPLACE FUNCTION freshet_internal.session_settings() RETURNS jsonb
LANGUAGE sql STABLE
RETURN (SELECT jsonb_object_agg(name, current_setting(name))
        FROM unnest('{timezone,datestyle,intervalstyle,bytea_output,xmlbinary,default_text_search_config,
                      lc_monetary,lc_numeric,lc_time}'::text[]) name)
    -- Changes are compared as text, so floats must print in full.
    || jsonb_build_object('extra_float_digits', greatest(current_setting('extra_float_digits')::int, 1)::text,
                          'search_path', ARRAY(SELECT s FROM unnest(current_schemas(false)) s WHERE s !~ '^pg_'));

-- A caller's session_settings in the form that define_as takes, and no others that it may have put there.
CREATE OR REPLACE FUNCTION freshet_private.pinned(given jsonb) RETURNS jsonb
LANGUAGE sql STABLE
RETURN (SELECT jsonb_object_agg(key, given -> key) FROM jsonb_object_keys(freshet_internal.session_settings()) key)
    || jsonb_build_object('search_path', concat_ws(', ', 'pg_catalog',
           (SELECT string_agg(quote_ident(s), ', ') FROM jsonb_array_elements_text(given -> 'search_path') s), 'pg_temp'));

-- Creates a function that runs as a role under some settings, where the role cannot name it and so cannot alter it.
-- A printed plan would show its caller the rows of sources.
CREATE OR REPLACE FUNCTION freshet_private.define_as(owner regrole, settings jsonb, signature text, attributes text, body text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION freshet_private.%s %s LANGUAGE plpgsql SECURITY DEFINER %s
         SET standard_conforming_strings = on SET transform_null_equals = off SET array_nulls = on SET debug_print_plan = off AS %L',
        signature, attributes,
        (SELECT string_agg(format('SET %I = %s', key, CASE key WHEN 'search_path' THEN value ELSE quote_literal(value) END), ' ')
         FROM jsonb_each_text(settings)),
        body);
    -- Postgres asks that a new owner may create in the function's schema, so the function visits one where it may.
    -- That has every session plan its statements again.
    IF EXISTS (SELECT FROM pg_proc WHERE proname = split_part(signature, '(', 1)::name AND pronamespace = 'freshet_private'::regnamespace
               AND proowner <> owner AND prosrc = body) THEN
        EXECUTE format('CREATE SCHEMA %2$I; GRANT CREATE ON SCHEMA %2$I TO %3$s; ALTER FUNCTION freshet_private.%1$s SET SCHEMA %2$I;
                        ALTER FUNCTION %2$I.%1$s OWNER TO %3$s; ALTER FUNCTION %2$I.%1$s SET SCHEMA freshet_private; DROP SCHEMA %2$I',
                       signature, 'freshet ' || gen_random_uuid(), owner);
    END IF;
END $$;

-- The same for a stream table's owner, with the planner settings that its program expects.
CREATE OR REPLACE FUNCTION freshet_private.define_as_owner(stream freshet_private.stream_tables, signature text, attributes text, body text)
RETURNS void LANGUAGE sql
RETURN freshet_private.define_as(freshet_private.owner_of(stream.relation), stream.settings, signature,
    attributes || ' SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = on SET enable_bitmapscan = on
                    SET random_page_cost = 1.1 SET work_mem FROM CURRENT', body);

-- The body of a function <prefix>_run(text), which runs a statement of one json value as its owner.
CREATE OR REPLACE FUNCTION freshet_private.runner_body() RETURNS text
LANGUAGE sql IMMUTABLE
RETURN 'DECLARE result json; BEGIN EXECUTE $1 INTO result; RETURN result; END';

CREATE OR REPLACE FUNCTION freshet_private.run_by(prefix text, statement text) RETURNS json
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    result json;
BEGIN
    EXECUTE format('SELECT freshet_private.%s_run($1)', prefix) INTO result USING statement;
    SET LOCAL search_path = pg_catalog, pg_temp; -- the owner's functions may have changed it
    RETURN result;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.run_as_owner(target int, statement text) RETURNS json
LANGUAGE sql
RETURN freshet_private.run_by('t' || target::text, statement);

-- An error may quote a row that its reader has no right to.
CREATE OR REPLACE FUNCTION freshet_internal.for_owner(message text, owner oid, reader name) RETURNS text
LANGUAGE sql STABLE STRICT
RETURN CASE WHEN pg_has_role(reader, owner, 'USAGE') THEN message ELSE 'an error that only the table''s owner may see' END;
