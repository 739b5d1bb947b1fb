-- The interval of a schedule, or NULL for cron lines and named schedules.
CREATE OR REPLACE FUNCTION freshet_private.schedule_interval(schedule text) RETURNS interval
LANGUAGE sql STABLE
RETURN CASE WHEN schedule !~ '^(manual$|calculated$|@|(\S+ ){4}\S+$)' OR schedule ~ '^\d\S* (?!\*|\d)'
            THEN schedule::interval END;

CREATE OR REPLACE FUNCTION freshet_private.is_cron(schedule text) RETURNS boolean
LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT schedule ~ '^(\S+ ){4}\S+$' AND bool_and(coalesce(part.range IS NOT NULL AND (
               part.range[1] IS NULL OR value.first >= low AND value.first <= value.last AND value.last <= high), false))
    FROM unnest(string_to_array(schedule, ' '), '{0,0,1,1,0}'::int[], '{59,23,31,12,6}'::int[],
                ARRAY['', '', '', 'jan feb mar apr may jun jul aug sep oct nov dec', 'sun mon tue wed thu fri sat'])
             AS field (text, low, high, names),
         unnest(string_to_array(field.text, ',')) item,
         regexp_match(item, '^(?:\*|(\d\d?|[a-z]{3})(?:-(\d\d?|[a-z]{3}))?)(?:/[1-9]\d?)?$') AS part (range),
         LATERAL (SELECT min(number) FILTER (WHERE side = 1), min(number) FILTER (WHERE side = 2)
                  FROM unnest(ARRAY[part.range[1], coalesce(part.range[2], part.range[1])]) WITH ORDINALITY e (word, side),
                       LATERAL (SELECT CASE WHEN word ~ '^\d' THEN word::int
                                       ELSE array_position(string_to_array(names, ' '), word) + low - 1 END) n (number)
                 ) AS value (first, last);
END;

CREATE OR REPLACE FUNCTION freshet_private.checked_schedule(typed text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    schedule CONSTANT text := btrim(regexp_replace(lower(typed), '\s+', ' ', 'g'));
BEGIN
    BEGIN
        IF schedule ~ '^(manual|calculated|@(yearly|annually|monthly|weekly|daily|midnight|hourly))$'
           OR freshet_private.is_cron(schedule)
           OR freshet_private.schedule_interval(schedule) BETWEEN '10ms' AND '100 years' THEN
            RETURN schedule;
        END IF;
    EXCEPTION WHEN data_exception THEN
        NULL; -- not an interval; the error below names all the forms
    END;
    RAISE 'invalid value for option "schedule": "%"', typed USING ERRCODE = 'invalid_parameter_value', COLUMN = 'schedule',
        HINT = 'Use an interval of at least 10ms such as ''5 minutes'', a cron line such as ''0 * * * *'', '
               '''@daily'', ''calculated'' or ''manual''.';
END $$;

-- The choice that has the most pairs of adjacent letters in common with a word, if that is half of the word's.
CREATE OR REPLACE FUNCTION freshet_private.closest(typed text, choices text[]) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN (SELECT choice FROM unnest(choices) choice, generate_series(1, least(length(typed), 63) + 1) i
        WHERE strpos(' ' || choice || ' ', substr(' ' || lower(typed) || ' ', i, 2)) > 0
        GROUP BY choice HAVING 2 * count(*) >= length(typed) ORDER BY count(*) DESC LIMIT 1);

-- A stream table's row with options applied. A JSON null resets an option. Errors name the option in
-- their COLUMN field, from which the proxy finds its position.
CREATE OR REPLACE FUNCTION freshet_private.with_options(stream freshet_private.stream_tables, options jsonb)
RETURNS freshet_private.stream_tables LANGUAGE plpgsql STABLE AS $$
DECLARE
    option text;
    value  text;
BEGIN
    FOR option, value IN SELECT * FROM jsonb_each_text(options) LOOP
        CASE option
        WHEN 'schedule' THEN
            stream.schedule := freshet_private.checked_schedule(coalesce(value, '1s'));
        WHEN 'refresh_mode' THEN
            stream.refresh_mode := lower(btrim(coalesce(value, 'auto')));
            IF stream.refresh_mode NOT IN ('auto', 'differential', 'full') THEN
                RAISE 'invalid value for option "refresh_mode": "%"', value USING COLUMN = option,
                    ERRCODE = 'invalid_parameter_value',
                    HINT = concat('Did you mean ''' || freshet_private.closest(value, '{auto,differential,full}') || '''? ',
                                  'Use ''auto'', ''differential'' or ''full''.');
            END IF;
        WHEN 'materialized_only' THEN
            BEGIN
                stream.materialized_only := coalesce(value::boolean, false);
            EXCEPTION WHEN data_exception THEN
                RAISE 'invalid value for option "materialized_only": "%"', value USING COLUMN = option,
                    ERRCODE = 'invalid_parameter_value', HINT = 'Use true or false.';
            END;
        ELSE
            RAISE 'unrecognized stream table option "%"', option USING COLUMN = option,
                ERRCODE = 'invalid_parameter_value',
                HINT = concat('Did you mean "' || freshet_private.closest(option, '{schedule,refresh_mode,materialized_only}') || '"? ',
                              'The options are schedule, refresh_mode and materialized_only.');
        END CASE;
    END LOOP;
    RETURN stream;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.check_refresh_mode(refresh_mode text, recompute_reason text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF refresh_mode = 'differential' AND recompute_reason IS NOT NULL THEN
        RAISE 'the query has no incremental plan: %', recompute_reason USING ERRCODE = 'feature_not_supported',
            HINT = 'Set refresh_mode = ''auto'' to maintain it by recomputing.';
    END IF;
END $$;
