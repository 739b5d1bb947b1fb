-- Runs a pipeline's command, as its owner. With only_check it has Postgres plan the command, which must be one statement.
CREATE OR REPLACE FUNCTION freshet_internal.run_command(command text, first anyelement, last anyelement, only_check boolean) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    plan refcursor;
BEGIN
    IF only_check AND command ~* '^\s*call\M' THEN
        -- EXPLAIN takes no CALL. Postgres has found a procedure for these arguments if it objects to selecting it.
        BEGIN
            OPEN plan FOR EXECUTE regexp_replace(command, '^\s*call', 'SELECT', 'i') USING first, last;
            RAISE 'CALL needs a procedure' USING ERRCODE = 'undefined_function', HINT = 'To call a function, use SELECT.';
        EXCEPTION WHEN wrong_object_type THEN
            NULL;
        END;
    ELSIF only_check THEN
        OPEN plan FOR EXECUTE 'EXPLAIN (COSTS off) ' || command USING first, last;
        MOVE plan;
        CLOSE plan;
    ELSE
        EXECUTE command USING first, last;
    END IF;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.ask_owner(pipeline freshet_private.pipelines, statement text) RETURNS json
LANGUAGE sql
RETURN freshet_private.run_by('p' || pipeline.id::text, statement);

CREATE OR REPLACE FUNCTION freshet_private.call_command(pipeline freshet_private.pipelines, first text, last text, only_check boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM freshet_private.ask_owner(pipeline, format('SELECT freshet_internal.run_command(%L, %L::%4$s, %3$L::%4$s, %5$s)', pipeline.command, first, last,
        CASE pipeline.kind WHEN 'sequence' THEN 'bigint' WHEN 'time_interval' THEN 'timestamptz' ELSE CASE WHEN pipeline.batched THEN 'text[]' ELSE 'text' END END,
        only_check::text));
END $$;

-- The other open transactions that may have drawn from the sequence or written to the source.
CREATE OR REPLACE FUNCTION freshet_private.open_writers(pipeline freshet_private.pipelines) RETURNS text[]
LANGUAGE sql
RETURN ARRAY(SELECT DISTINCT virtualtransaction FROM pg_locks
             WHERE mode = 'RowExclusiveLock' AND pid IS DISTINCT FROM pg_backend_pid()
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
               AND (relation = pipeline.sequence OR relation IN (SELECT freshet_private.family(pipeline.source))));

CREATE OR REPLACE FUNCTION freshet_private.check_sequence(sequence regclass) RETURNS void
LANGUAGE plpgsql STABLE AS $$
DECLARE
    facts CONSTANT pg_sequence := (SELECT s FROM pg_sequence s WHERE seqrelid = sequence);
BEGIN
    IF facts.seqrelid IS NULL THEN
        RAISE 'the pipeline''s sequence has been dropped' USING ERRCODE = 'undefined_table', HINT = 'Drop the pipeline.';
    ELSIF facts.seqcache > 1 THEN
        RAISE 'sequence % has a cache, so a session could use a value long after higher ones were handled', sequence
            USING ERRCODE = 'feature_not_supported', HINT = format('Run: ALTER SEQUENCE %s CACHE 1;', sequence);
    ELSIF facts.seqincrement < 0 OR facts.seqcycle THEN
        RAISE 'the values of sequence % do not only rise', sequence USING ERRCODE = 'feature_not_supported',
            HINT = 'Use a sequence with a positive increment and NO CYCLE.';
    END IF;
END $$;

-- The end of the last whole interval at a time, or with ahead of one that many later.
CREATE OR REPLACE FUNCTION freshet_private.interval_end(pipeline freshet_private.pipelines, at timestamptz, ahead int) RETURNS timestamptz
LANGUAGE plpgsql SET TimeZone = 'UTC' AS $$
DECLARE
    origin timestamptz;
    n      bigint;
BEGIN
    PERFORM set_config('TimeZone', pipeline.settings ->> 'timezone', true);
    origin := coalesce(pipeline.start_time, make_timestamptz(2001, 1, 1, 0, 0, 0)); -- a Monday
    n := floor(extract(epoch FROM at - origin) / extract(epoch FROM pipeline.time_interval));
    -- Days and months differ in length, so that is only near.
    WHILE origin + n * pipeline.time_interval > at LOOP
        n := n - 1;
    END LOOP;
    WHILE origin + (n + 1) * pipeline.time_interval <= at LOOP
        n := n + 1;
    END LOOP;
    RETURN origin + (n + ahead) * pipeline.time_interval;
END $$;

-- A pipeline's row with the end of its next range, if there is one, and the writers that may still commit rows in it.
CREATE OR REPLACE FUNCTION freshet_private.with_goal(pipeline freshet_private.pipelines) RETURNS freshet_private.pipelines
LANGUAGE plpgsql AS $$
DECLARE
    drawn bigint;
    ended timestamptz;
BEGIN
    IF pipeline.kind = 'sequence' THEN
        PERFORM freshet_private.check_sequence(pipeline.sequence);
        drawn := freshet_private.ask_owner(pipeline, format('SELECT to_json(last_value) FROM %s WHERE is_called', pipeline.sequence));
        IF drawn < pipeline.reached_value THEN
            RAISE 'sequence % has gone back to %, below the % that the pipeline has reached', pipeline.sequence, drawn, pipeline.reached_value
                USING ERRCODE = 'object_not_in_prerequisite_state', HINT = 'Call freshet.reset_pipeline to start again from its first value.';
        END IF;
        pipeline.goal_value := nullif(drawn, pipeline.reached_value);
    ELSE
        ended := freshet_private.interval_end(pipeline, clock_timestamp() - pipeline.min_delay, 0);
        pipeline.goal_time := CASE WHEN ended > coalesce(pipeline.reached_time, pipeline.start_time, '-infinity') THEN ended END;
    END IF;
    IF num_nonnulls(pipeline.goal_value, pipeline.goal_time) > 0 THEN
        pipeline.awaited := freshet_private.open_writers(pipeline);
    END IF;
    RETURN pipeline;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.step_range(before freshet_private.pipelines) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    pipeline freshet_private.pipelines := CASE WHEN before.awaited IS NULL THEN freshet_private.with_goal(before) ELSE before END;
    first    CONSTANT timestamptz := coalesce(pipeline.reached_time, pipeline.start_time, '-infinity');
    outcome  text := 'done';
BEGIN
    IF pipeline.awaited IS NULL THEN
        RETURN 'done';
    END IF;
    -- Most writers end within moments.
    FOR attempt IN 1 .. 10 LOOP
        EXIT WHEN NOT pipeline.awaited && freshet_private.open_writers(pipeline);
        outcome := CASE attempt WHEN 10 THEN 'waiting' ELSE outcome END;
        PERFORM pg_sleep(0.002);
    END LOOP;
    IF outcome = 'waiting' THEN
        NULL;
    ELSIF pipeline.kind = 'sequence' THEN
        PERFORM freshet_private.call_command(pipeline,
            coalesce(pipeline.reached_value + 1, (SELECT least(seqmin, 0) FROM pg_sequence WHERE seqrelid = pipeline.sequence))::text, pipeline.goal_value::text);
        SELECT pipeline.goal_value, NULL, NULL INTO pipeline.reached_value, pipeline.goal_value, pipeline.awaited;
    ELSE
        pipeline.reached_time := CASE WHEN pipeline.batched THEN pipeline.goal_time ELSE freshet_private.interval_end(pipeline, first, 1) END;
        PERFORM freshet_private.call_command(pipeline, first::text, pipeline.reached_time::text);
        IF pipeline.reached_time < pipeline.goal_time THEN
            outcome := 'more';
        ELSE
            SELECT NULL, NULL INTO pipeline.goal_time, pipeline.awaited;
        END IF;
    END IF;
    UPDATE freshet_private.pipelines
    SET reached_value = pipeline.reached_value, reached_time = pipeline.reached_time, goal_value = pipeline.goal_value, goal_time = pipeline.goal_time,
        awaited = pipeline.awaited, last_run = CASE outcome WHEN 'waiting' THEN last_run ELSE clock_timestamp() END
    WHERE id = pipeline.id AND (outcome <> 'waiting' OR before.awaited IS NULL);
    RETURN outcome;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.listing(pipeline freshet_private.pipelines) RETURNS text
LANGUAGE sql STABLE
RETURN format('SELECT json_agg(path::text) FROM %s(%L::text) listed (path) WHERE path IS NOT NULL', pipeline.list_function, pipeline.file_pattern);

-- Files are listed once, and then handled from the catalog.
CREATE OR REPLACE FUNCTION freshet_private.step_files(pipeline freshet_private.pipelines) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    listed json;
    paths  text[];
BEGIN
    IF NOT EXISTS (SELECT FROM freshet_private.pipeline_files WHERE id = pipeline.id AND NOT handled) THEN
        listed := freshet_private.ask_owner(pipeline, freshet_private.listing(pipeline));
        INSERT INTO freshet_private.pipeline_files SELECT pipeline.id, json_array_elements_text(listed), false ON CONFLICT DO NOTHING;
    END IF;
    paths := ARRAY(SELECT path FROM freshet_private.pipeline_files WHERE id = pipeline.id AND NOT handled
                   ORDER BY path LIMIT CASE WHEN pipeline.batched THEN pipeline.max_batch_size ELSE 1 END);
    IF paths = '{}' THEN
        RETURN 'done';
    END IF;
    PERFORM freshet_private.call_command(pipeline, CASE WHEN pipeline.batched THEN paths::text ELSE paths[1] END, NULL);
    UPDATE freshet_private.pipeline_files SET handled = true WHERE id = pipeline.id AND path = ANY (paths);
    UPDATE freshet_private.pipelines SET last_run = clock_timestamp() WHERE id = pipeline.id;
    RETURN CASE WHEN EXISTS (SELECT FROM freshet_private.pipeline_files WHERE id = pipeline.id AND NOT handled) THEN 'more' ELSE 'done' END;
END $$;

-- Runs the command at most once, and returns 'done', 'more' or 'waiting'. The caller holds the pipeline's lock.
CREATE OR REPLACE FUNCTION freshet_private.step(target int) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO' AS $$
DECLARE
    pipeline CONSTANT freshet_private.pipelines := (SELECT p FROM freshet_private.pipelines p WHERE id = target);
    outcome  text;
BEGIN
    IF pipeline.id IS NULL THEN
        RETURN 'done';
    ELSIF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'a pipeline must run under READ COMMITTED, to see the rows of the writers that it has waited for' USING ERRCODE = 'feature_not_supported',
            HINT = 'Run: SET TRANSACTION ISOLATION LEVEL READ COMMITTED;';
    END IF;
    outcome := CASE pipeline.kind WHEN 'file_list' THEN freshet_private.step_files(pipeline) ELSE freshet_private.step_range(pipeline) END;
    IF pg_get_userbyid(pipeline.owner) <> session_user THEN
        PERFORM freshet_private.ask_owner(pipeline, 'SELECT freshet_internal.settle()');
    END IF;
    UPDATE freshet_private.pipelines SET consecutive_errors = 0, last_error = NULL WHERE id = target AND consecutive_errors > 0 AND outcome <> 'waiting';
    RETURN outcome;
END $$;

-- A user's command waits for locks as it would in a session of its own.
CREATE OR REPLACE FUNCTION freshet_private.step_for_leader(target int) RETURNS text
LANGUAGE plpgsql SET lock_timeout = 0 AS $$
DECLARE
    outcome text;
BEGIN
    IF NOT pg_try_advisory_xact_lock(freshet_internal.lock_class('pipeline'), target) THEN
        RETURN 'waiting';
    END IF;
    outcome := freshet_private.step(target);
    DISCARD TEMP;
    RETURN outcome;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.record_pipeline_failure(target int, started timestamptz, code text, message text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM freshet_private.pipeline_files WHERE id = target AND NOT handled; -- the file may be gone by the next try
    UPDATE freshet_private.pipelines SET consecutive_errors = consecutive_errors + 1, last_error = message, last_sqlstate = code WHERE id = target;
    RETURN FOUND;
END $$;

-- One that was cut off or has failed is due at once.
CREATE OR REPLACE FUNCTION freshet_private.scheduled_pipelines()
RETURNS TABLE (id int, name text, schedule text, every interval, timezone text, last_run timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT id, name, schedule, freshet_private.schedule_interval(schedule), settings ->> 'timezone',
           CASE WHEN awaited IS NULL AND consecutive_errors = 0 THEN coalesce(last_run, now()) ELSE '2000-01-01 00:00+00' END
    FROM freshet_private.pipelines WHERE schedule <> 'manual';
END;
