-- The half of stream DDL that needs the service role's rights.

CREATE OR REPLACE FUNCTION freshet_internal.is_stream_table(relation regclass) RETURNS boolean
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
RETURN EXISTS (SELECT FROM freshet_private.stream_tables s WHERE s.relation = is_stream_table.relation);

-- Takes a stream table's work lock for its owner. With interrupt, the leader's work on it is cancelled.
CREATE OR REPLACE FUNCTION freshet_private.lock_owned(target regclass, interrupt boolean)
RETURNS freshet_private.stream_tables LANGUAGE plpgsql AS $$
DECLARE
    class  CONSTANT int := freshet_internal.lock_class('table');
    stream freshet_private.stream_tables;
BEGIN
    SELECT * INTO STRICT stream FROM freshet_private.stream_tables WHERE relation = target;
    PERFORM freshet_private.check_can_act_as(freshet_private.owner_of(target));
    IF NOT pg_try_advisory_xact_lock(class, stream.id) THEN
        PERFORM pg_cancel_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE interrupt AND locktype = 'advisory' AND (classid, objid, objsubid) = (class, stream.id, 2) AND granted
          AND datname = current_database() AND application_name LIKE 'freshet leader %' AND usename = current_user;
        PERFORM pg_advisory_xact_lock(class, stream.id);
    END IF;
    SELECT * INTO stream FROM freshet_private.stream_tables WHERE id = stream.id;
    IF NOT FOUND THEN
        RAISE 'stream table % was dropped', target USING ERRCODE = 'undefined_table';
    END IF;
    RETURN stream;
END $$;

-- Ends the current build. Reads run the query until the leader has made and loaded the next one.
CREATE OR REPLACE FUNCTION freshet_private.discard_build(target int) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
    UPDATE freshet_private.stream_tables SET build = build + 1, fingerprint = NULL WHERE id = target;
    UPDATE freshet_private.progress SET frontier = NULL WHERE id = target;
END;

-- A refresh must see all the stored rows, and it runs as their owner.
CREATE OR REPLACE FUNCTION freshet_internal.refuse_forced_policies(relation regclass) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE 'stream table % cannot be kept up to date under FORCE ROW LEVEL SECURITY', relation USING ERRCODE = 'feature_not_supported',
        HINT = 'Use NO FORCE ROW LEVEL SECURITY, and an owner that tenants do not log in as.';
END $$;

CREATE OR REPLACE FUNCTION freshet_internal.refuse_write() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('freshet.refreshing', true) = TG_RELID::text
       AND pg_has_role((SELECT relowner FROM pg_class WHERE oid = TG_RELID), 'USAGE') THEN
        IF row_security_active(TG_RELID) THEN
            PERFORM freshet_internal.refuse_forced_policies(TG_RELID);
        END IF;
        RETURN NULL;
    END IF;
    RAISE 'cannot change stream table "%"', TG_TABLE_NAME USING ERRCODE = 'wrong_object_type',
        HINT = 'Change the tables that its query reads.';
END $$;

-- Whether some of a stream table's rows have stopped following its query, or will.
CREATE OR REPLACE FUNCTION freshet_private.freezes(stream freshet_private.stream_tables) RETURNS boolean
LANGUAGE sql STABLE
RETURN stream.start_offset IS NOT NULL OR EXISTS (SELECT FROM freshet_private.progress p WHERE p.id = stream.id AND frozen_before IS NOT NULL);

-- A draft view's query, with each real-time stream table replaced by that table's own query. Canonical
-- text qualifies every relation and prints keywords in capitals, so a pattern finds names and aliases.
CREATE OR REPLACE FUNCTION freshet_private.expanded_query(draft regclass) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    identifier CONSTANT text := '(?:[a-z_][a-z0-9_]*|(?:"[^"]*")+)';
    owner      CONSTANT regrole := freshet_private.owner_of(draft);
    upstream   freshet_private.stream_tables;
    expanded   text := freshet_private.canonical(draft);
BEGIN
    FOR upstream IN
        SELECT * FROM freshet_private.stream_tables s
        WHERE relation IN (SELECT freshet_private.tables_under(draft)) AND NOT materialized_only AND NOT freshet_private.freezes(s)
    LOOP
        IF NOT has_table_privilege(owner, upstream.relation, 'SELECT')
           OR (SELECT relrowsecurity FROM pg_class WHERE oid = upstream.relation) THEN
            RAISE 'permission denied for stream table %', upstream.relation USING ERRCODE = 'insufficient_privilege',
                DETAIL = 'Building on a stream table needs the right to read all of it.';
        END IF;
        EXECUTE format('GRANT SELECT ON %s TO %s', freshet_private.query_view(upstream.id), owner);
        SELECT string_agg(CASE
            WHEN m[1] = freshet_internal.qualified(upstream.relation) THEN
                freshet_private.query_view(upstream.id)::text || coalesce(m[3], ' ' || m[2])
            ELSE coalesce(m[1] || coalesce(m[3], ''), m[4]) END, '' ORDER BY position)
        INTO expanded
        FROM regexp_matches(expanded, format('(%1$s\.(%1$s))( %1$s)?|((?:''[^'']*'')+|::%1$s|%1$s|.)', identifier), 'g')
             WITH ORDINALITY token (m, position);
    END LOOP;
    RETURN expanded;
END $$;

-- Whether a draft view would leave a stream table's query as it is.
CREATE OR REPLACE FUNCTION freshet_private.has_query(relation regclass, draft regclass) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN freshet_private.expanded_query(draft)
         = freshet_private.canonical(freshet_private.query_view((freshet_private.lock_owned(relation, false)).id));
END $$;

-- Makes a table a stream table with the query of a draft view, or gives a stream table that query.
CREATE OR REPLACE FUNCTION freshet_private.register(
    target regclass, draft regclass, typed_query text, session_settings jsonb, options jsonb)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    replacing CONSTANT boolean := freshet_internal.is_stream_table(target);
    pinned    CONSTANT jsonb := freshet_private.pinned(session_settings);
    stream    freshet_private.stream_tables;
    view      text;
    expanded  text;
BEGIN
    PERFORM freshet_private.check_can_act_as(freshet_private.owner_of(target)), freshet_private.check_literals(draft);

    IF replacing THEN
        stream := freshet_private.lock_owned(target, true);
        IF freshet_private.freezes(stream) THEN
            RAISE 'cannot change the query of stream table % because it freezes old buckets', target USING ERRCODE = 'object_not_in_prerequisite_state',
                HINT = format('Copy the rows that you need, and run: SELECT freshet.unfreeze(%L);', target);
        END IF;
        UPDATE freshet_private.stream_tables
        SET definition = typed_query, settings = pinned, recompute_reason = NULL, key_columns = NULL, bucket_column = NULL
        WHERE id = stream.id RETURNING * INTO stream;
    ELSE
        INSERT INTO freshet_private.stream_tables (relation, definition, settings)
        VALUES (target, typed_query, pinned) RETURNING * INTO stream;
        INSERT INTO freshet_private.progress (id) VALUES (stream.id);
        EXECUTE format('CREATE TRIGGER freshet_guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %1$s
                        EXECUTE FUNCTION freshet_internal.refuse_write();
                        ALTER TABLE %1$s REPLICA IDENTITY FULL', target);
    END IF;

    view := coalesce(freshet_internal.qualified(stream.query), format('"stream table".%I', freshet_private.view_name(stream)));
    expanded := freshet_private.expanded_query(draft);
    BEGIN
        EXECUTE format('CREATE OR REPLACE VIEW %s WITH (security_invoker) AS %s', view, expanded);
    EXCEPTION WHEN invalid_table_definition THEN
        IF freshet_private.dependents(stream.id) <> '{}' THEN
            RAISE 'cannot change the columns of stream table % because other stream tables depend on it', target
                USING ERRCODE = 'dependent_objects_still_exist', HINT = 'Add new columns at the end, or drop the dependents.';
        END IF;
        EXECUTE format('DROP VIEW %1$s; CREATE VIEW %1$s WITH (security_invoker) AS %2$s', view, expanded);
    END;
    UPDATE freshet_private.stream_tables SET query = to_regclass(view) WHERE id = stream.id;
    IF freshet_private.query_view(stream.id) IN (SELECT v.relation FROM freshet_private.views_under(draft) v)
       OR target IN (SELECT freshet_private.tables_under(draft))
       OR freshet_private.dependents(stream.id) && ARRAY(SELECT t::regclass FROM freshet_private.tables_under(draft) t) THEN
        RAISE 'stream table % would depend on itself', target USING ERRCODE = 'invalid_object_definition';
    END IF;
    IF stream.query IS DISTINCT FROM freshet_private.query_view(stream.id) THEN
        PERFORM freshet_private.close_relation(freshet_private.query_view(stream.id));
    END IF;
    PERFORM freshet_private.check_upstream_settings(stream);
    PERFORM freshet_private.configure(target, options, NULL), freshet_private.reset(target);
    IF replacing THEN
        -- Loading here lets a query that fails roll the whole replacement back.
        PERFORM freshet_private.reload(stream.id);
    END IF;
END $$;

-- A query runs under one set of settings, so those of the stream tables beneath it must not matter or agree.
CREATE OR REPLACE FUNCTION freshet_private.check_upstream_settings(stream freshet_private.stream_tables) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    clash record;
BEGIN
    SELECT s.relation, key, value INTO clash
    FROM freshet_private.views_under(freshet_private.query_view(stream.id)) v
    JOIN freshet_private.stream_tables s ON s.query = v.relation,
         jsonb_each_text(s.settings - 'search_path' - 'extra_float_digits')
    WHERE value <> stream.settings ->> key
      AND (v.tree ~ '\{(COERCEVIAIO|SQLVALUEFUNCTION) '
           OR EXISTS (SELECT FROM pg_proc WHERE provolatile = 's' AND oid IN (SELECT freshet_private.functions_under(v.relation))));
    IF FOUND THEN
        RAISE 'stream table % was created with another value of %', clash.relation, clash.key
            USING ERRCODE = 'feature_not_supported', HINT = format('Run SET %s = %L first.', clash.key, clash.value);
    END IF;
END $$;

-- The stream tables whose queries read this one, at any depth.
CREATE OR REPLACE FUNCTION freshet_private.dependents(target int) RETURNS regclass[]
LANGUAGE sql STABLE
BEGIN ATOMIC
    WITH RECURSIVE found (relation) AS (
        SELECT unnest(ARRAY[relation, query])::oid FROM freshet_private.stream_tables WHERE id = target
        UNION
        SELECT unnest(ARRAY[r.ev_class, s.relation::oid]) FROM found
        JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = found.relation
                        AND d.classid = 'pg_rewrite'::regclass
        JOIN pg_rewrite r ON r.oid = d.objid
        LEFT JOIN freshet_private.stream_tables s ON s.query = r.ev_class)
    SELECT ARRAY(SELECT s.relation FROM found JOIN freshet_private.stream_tables s ON s.relation = found.relation
                 WHERE s.id <> target ORDER BY s.id DESC);
END;

-- Sets a stream table's options, and suspends or resumes it unless suspend is NULL.
CREATE OR REPLACE FUNCTION freshet_private.configure(target regclass, options jsonb, suspend boolean) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    before CONSTANT freshet_private.stream_tables := freshet_private.lock_owned(target, false);
    stream CONSTANT freshet_private.stream_tables := freshet_private.with_options(before, options);
BEGIN
    PERFORM freshet_private.check_query(freshet_private.query_view(stream.id), freshet_private.owner_of(target),
                                        stream.materialized_only);
    PERFORM freshet_private.check_refresh_mode(stream.refresh_mode, stream.recompute_reason);
    UPDATE freshet_private.stream_tables
    SET schedule = stream.schedule, refresh_mode = stream.refresh_mode, materialized_only = stream.materialized_only,
        suspended = coalesce(suspend, suspended)
    WHERE id = stream.id;
    PERFORM pg_notify('freshet', '');
    IF stream.materialized_only <> before.materialized_only THEN
        PERFORM freshet_private.announce(target);
    END IF;
END $$;

-- Starts a stream table afresh under its present query, name and owner.
CREATE OR REPLACE FUNCTION freshet_private.reset(target regclass) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stream CONSTANT freshet_private.stream_tables := freshet_private.lock_owned(target, true);
BEGIN
    PERFORM freshet_private.discard_build(stream.id), freshet_private.define_entries(stream.id);
    UPDATE freshet_private.progress SET consecutive_errors = 0, last_error = NULL, lapsed = false WHERE id = stream.id;
    PERFORM freshet_private.announce(target);
END $$;

-- Defines the functions that read a stream table and act as its owner, for its current build.
CREATE OR REPLACE FUNCTION freshet_private.define_entries(target int) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    stream freshet_private.stream_tables;
    view   name;
BEGIN
    UPDATE freshet_private.stream_tables SET known_as = (SELECT relname FROM pg_class WHERE oid = relation)
    WHERE id = target RETURNING * INTO stream;
    view := freshet_private.view_name(stream);
    IF (SELECT relname <> view FROM pg_class WHERE oid = stream.query) THEN
        EXECUTE format('ALTER VIEW %s RENAME TO %I', freshet_internal.qualified(stream.query), view);
    END IF;
    IF NOT has_table_privilege(freshet_private.owner_of(stream.relation), stream.query, 'SELECT') THEN
        EXECUTE format('GRANT SELECT ON %s TO %s', freshet_internal.qualified(stream.query), freshet_private.owner_of(stream.relation));
    END IF;
    PERFORM freshet_private.define_pending(stream),
            freshet_private.define_as_owner(stream, format('t%s_run(text)', target), 'RETURNS json', freshet_private.runner_body());
END $$;
