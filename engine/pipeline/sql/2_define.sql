-- The functions that users call. Names and defaults follow pg_incremental.

CREATE OR REPLACE FUNCTION freshet_private.lock_pipeline(pipeline_name text, caller name) RETURNS freshet_private.pipelines
LANGUAGE plpgsql AS $$
DECLARE
    pipeline CONSTANT freshet_private.pipelines := (SELECT p FROM freshet_private.pipelines p WHERE name = pipeline_name);
BEGIN
    IF pipeline.id IS NULL THEN
        RAISE 'pipeline "%" does not exist', pipeline_name USING ERRCODE = 'undefined_object', HINT = 'freshet.pipelines lists them.';
    ELSIF NOT pg_has_role(caller, pipeline.owner, 'USAGE') THEN
        RAISE 'must be owner of pipeline "%"', pipeline_name USING ERRCODE = 'insufficient_privilege';
    END IF;
    PERFORM pg_advisory_xact_lock(freshet_internal.lock_class('pipeline'), pipeline.id);
    RETURN pipeline;
END $$;

-- Handles all that is due, in the caller's transaction.
CREATE OR REPLACE FUNCTION freshet_private.advance_pipeline(pipeline_name text, caller name) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target CONSTANT int := (freshet_private.lock_pipeline(pipeline_name, caller)).id;
BEGIN
    LOOP
        EXIT WHEN freshet_private.step(target) = 'done';
    END LOOP;
END $$;

-- The sequence itself, or the one from which a table's column draws.
CREATE OR REPLACE FUNCTION freshet_private.sequence_of(relation regclass) RETURNS regclass
LANGUAGE plpgsql STABLE AS $$
DECLARE
    found CONSTANT oid[] := ARRAY(
        SELECT seqrelid FROM pg_sequence
        WHERE seqrelid = relation
           OR seqrelid IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refobjid = relation AND deptype = 'i'
                           UNION SELECT refobjid FROM pg_depend JOIN pg_attrdef d ON classid = 'pg_attrdef'::regclass AND objid = d.oid WHERE adrelid = relation));
BEGIN
    IF cardinality(found) <> 1 THEN
        RAISE 'table % draws from % sequences', relation, cardinality(found) USING ERRCODE = 'wrong_object_type',
            HINT = 'Name a table with one serial or identity column, or the sequence itself.';
    END IF;
    RETURN found[1];
END $$;

CREATE OR REPLACE FUNCTION freshet_private.check_pipeline(pipeline freshet_private.pipelines) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    fault CONSTANT text := CASE
        WHEN pipeline.name IS NULL OR pipeline.command IS NULL THEN 'a pipeline needs a name and a command'
        WHEN pipeline.schedule = 'calculated' THEN 'a pipeline''s schedule cannot be ''calculated'''
        WHEN pipeline.kind = 'sequence' THEN CASE WHEN pipeline.source IS NULL THEN 'source_table_name must be given' END
        WHEN pipeline.batched IS NULL THEN 'batched must be true or false'
        WHEN pipeline.kind = 'file_list' THEN CASE
            WHEN pipeline.file_pattern IS NULL OR pipeline.list_function IS NULL THEN 'file_pattern and list_function must be given'
            WHEN pipeline.max_batch_size < 1 THEN 'max_batch_size must be positive' END
        WHEN (pipeline.time_interval >= '1ms' AND pipeline.time_interval::text !~ '-\d+[ :]') IS NOT TRUE THEN 'time_interval must be at least 1ms'
        WHEN (pipeline.min_delay >= '0') IS NOT TRUE THEN 'min_delay must not be negative'
        WHEN NOT isfinite(pipeline.start_time) THEN 'start_time must be finite'
        WHEN NOT pipeline.batched AND pipeline.start_time IS NULL THEN 'a pipeline that is not batched needs a start_time' END;
BEGIN
    IF fault IS NOT NULL THEN
        RAISE '%', fault USING ERRCODE = 'invalid_parameter_value';
    ELSIF NOT has_table_privilege(pipeline.owner, pipeline.source, 'SELECT') THEN
        RAISE 'permission denied for table %', pipeline.source USING ERRCODE = 'insufficient_privilege';
    END IF;
    PERFORM freshet_private.check_can_act_as(pipeline.owner);
END $$;

CREATE OR REPLACE FUNCTION freshet_private.create_pipeline(given jsonb, source oid, caller name, settings jsonb, execute_immediately boolean)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET IntervalStyle = 'postgres' AS $$
DECLARE
    pipeline freshet_private.pipelines := jsonb_populate_record(NULL::freshet_private.pipelines, given);
BEGIN
    pipeline.owner := quote_ident(caller);
    pipeline.source := source;
    pipeline.schedule := freshet_private.checked_schedule(coalesce(pipeline.schedule, 'manual'));
    PERFORM freshet_private.check_pipeline(pipeline);
    INSERT INTO freshet_private.pipelines (name, kind, owner, command, settings, schedule, source, sequence, time_interval, min_delay, start_time,
                                           batched, file_pattern, list_function, max_batch_size)
    VALUES (pipeline.name, pipeline.kind, pipeline.owner, pipeline.command, freshet_private.pinned(settings), pipeline.schedule, pipeline.source,
            CASE pipeline.kind WHEN 'sequence' THEN freshet_private.sequence_of(pipeline.source) END, pipeline.time_interval, pipeline.min_delay,
            pipeline.start_time, pipeline.batched, pipeline.file_pattern,
            (SELECT string_agg(quote_ident(part), '.') FROM unnest(parse_ident(pipeline.list_function)) part), pipeline.max_batch_size)
    ON CONFLICT (name) DO NOTHING RETURNING * INTO pipeline;
    IF NOT FOUND THEN
        RAISE 'pipeline "%" already exists', given ->> 'name' USING ERRCODE = 'duplicate_object', HINT = 'Choose another name, or call freshet.drop_pipeline first.';
    END IF;
    PERFORM freshet_private.define_as(pipeline.owner, pipeline.settings, format('p%s_run(text)', pipeline.id), 'RETURNS json', freshet_private.runner_body());
    PERFORM freshet_private.call_command(pipeline, sample, sample, true)
    FROM (SELECT CASE pipeline.kind WHEN 'sequence' THEN '1' WHEN 'time_interval' THEN '2001-01-01' END) s (sample);
    IF pipeline.kind = 'file_list' THEN
        PERFORM freshet_private.ask_owner(pipeline, 'EXPLAIN (FORMAT JSON) ' || freshet_private.listing(pipeline));
    ELSE
        PERFORM freshet_private.with_goal(pipeline);
    END IF;
    PERFORM freshet_private.advance_pipeline(pipeline.name, caller) WHERE execute_immediately;
    PERFORM pg_notify('freshet', '');
END $$;

CREATE OR REPLACE FUNCTION freshet.create_sequence_pipeline(
    pipeline_name text, source_table_name regclass, command text, schedule text DEFAULT '* * * * *', execute_immediately boolean DEFAULT true)
RETURNS void
RETURN freshet_private.create_pipeline(jsonb_build_object('kind', 'sequence', 'name', pipeline_name, 'command', command, 'schedule', schedule),
    source_table_name, current_user, freshet_internal.session_settings(), execute_immediately);

CREATE OR REPLACE FUNCTION freshet.create_time_interval_pipeline(
    pipeline_name text, time_interval interval, command text, batched boolean DEFAULT true, start_time timestamptz DEFAULT NULL,
    source_table_name regclass DEFAULT NULL, schedule text DEFAULT '* * * * *', min_delay interval DEFAULT '30 seconds', execute_immediately boolean DEFAULT true)
RETURNS void
RETURN freshet_private.create_pipeline(
    jsonb_build_object('kind', 'time_interval', 'name', pipeline_name, 'command', command, 'schedule', schedule,
                       'time_interval', time_interval, 'batched', batched, 'start_time', start_time, 'min_delay', min_delay),
    source_table_name, current_user, freshet_internal.session_settings(), execute_immediately);

CREATE OR REPLACE FUNCTION freshet.create_file_list_pipeline(
    pipeline_name text, file_pattern text, command text, list_function text DEFAULT 'freshet.list_files', batched boolean DEFAULT false,
    max_batch_size int DEFAULT 100, schedule text DEFAULT '* * * * *', execute_immediately boolean DEFAULT true)
RETURNS void
RETURN freshet_private.create_pipeline(
    jsonb_build_object('kind', 'file_list', 'name', pipeline_name, 'command', command, 'schedule', schedule,
                       'file_pattern', file_pattern, 'list_function', list_function, 'batched', batched, 'max_batch_size', max_batch_size),
    NULL, current_user, freshet_internal.session_settings(), execute_immediately);

-- The paths in one directory of the server whose names match * and ?. As in a shell, those do not match a leading dot.
CREATE OR REPLACE FUNCTION freshet.list_files(pattern text) RETURNS SETOF text
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    folder CONSTANT text := coalesce(substring(pattern, '^.*/'), '');
    wanted CONSTANT text := substr(pattern, length(folder) + 1);
BEGIN
    IF folder ~ '[*?]' OR wanted = '' THEN
        RAISE 'invalid file pattern "%"', pattern USING ERRCODE = 'invalid_parameter_value', HINT = 'Use a directory and a name, such as ''/data/in/*.csv''.';
    END IF;
    RETURN QUERY SELECT folder || name FROM pg_ls_dir(coalesce(nullif(folder, ''), '.')) name
    WHERE name LIKE translate(regexp_replace(wanted, '([%_\\])', '\\\1', 'g'), '*?', '%_') AND (name !~ '^\.' OR wanted ~ '^\.');
END $$;

CREATE OR REPLACE FUNCTION freshet_internal.advance_pipeline(pipeline_name text) RETURNS void
RETURN freshet_private.advance_pipeline(pipeline_name, current_user);

CREATE OR REPLACE PROCEDURE freshet.execute_pipeline(pipeline_name text)
LANGUAGE plpgsql AS 'BEGIN PERFORM freshet_internal.advance_pipeline(pipeline_name); END';

CREATE OR REPLACE FUNCTION freshet_private.reset_pipeline(pipeline_name text, caller name, execute_immediately boolean) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target CONSTANT int := (freshet_private.lock_pipeline(pipeline_name, caller)).id;
BEGIN
    DELETE FROM freshet_private.pipeline_files WHERE id = target;
    UPDATE freshet_private.pipelines
    SET reached_value = NULL, reached_time = NULL, goal_value = NULL, goal_time = NULL, awaited = NULL, consecutive_errors = 0, last_error = NULL
    WHERE id = target;
    PERFORM freshet_private.advance_pipeline(pipeline_name, caller) WHERE execute_immediately;
END $$;

CREATE OR REPLACE FUNCTION freshet.reset_pipeline(pipeline_name text, execute_immediately boolean DEFAULT true) RETURNS void
RETURN freshet_private.reset_pipeline(pipeline_name, current_user, execute_immediately);

CREATE OR REPLACE FUNCTION freshet_private.drop_pipeline(pipeline_name text, caller name) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target CONSTANT int := (freshet_private.lock_pipeline(pipeline_name, caller)).id;
BEGIN
    DELETE FROM freshet_private.pipelines WHERE id = target;
    PERFORM freshet_private.drop_objects(format('^p%s_', target)), pg_notify('freshet', '');
END $$;

CREATE OR REPLACE FUNCTION freshet.drop_pipeline(pipeline_name text) RETURNS void
RETURN freshet_private.drop_pipeline(pipeline_name, current_user);

CREATE OR REPLACE FUNCTION freshet_private.skip_file(pipeline_name text, caller name, skipped text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pipeline CONSTANT freshet_private.pipelines := freshet_private.lock_pipeline(pipeline_name, caller);
BEGIN
    IF pipeline.kind <> 'file_list' OR skipped IS NULL THEN
        RAISE 'skip_file needs a file list pipeline and a path' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    INSERT INTO freshet_private.pipeline_files VALUES (pipeline.id, skipped, true) ON CONFLICT (id, path) DO UPDATE SET handled = true;
END $$;

CREATE OR REPLACE FUNCTION freshet.skip_file(pipeline_name text, path text) RETURNS void
RETURN freshet_private.skip_file(pipeline_name, current_user, path);

CREATE OR REPLACE VIEW freshet.pipelines WITH (security_barrier) AS
SELECT name AS pipeline_name, kind, nullif(schedule, 'manual') AS schedule,
       CASE kind WHEN 'file_list' THEN (SELECT count(*)::text || ' files' FROM freshet_private.pipeline_files f WHERE f.id = p.id AND handled)
                 ELSE coalesce(reached_value::text, reached_time::text) END AS position,
       last_run, consecutive_errors, last_error, owner, command
FROM freshet_private.pipelines p
WHERE pg_has_role(owner, 'USAGE');

GRANT SELECT ON freshet.pipelines TO PUBLIC;
