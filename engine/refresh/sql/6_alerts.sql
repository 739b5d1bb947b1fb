-- A refresh deletes and inserts the rows that change. Triggers collect those that meet an alert's condition, and when
-- the refresh ends each key that gained one is announced. NOTIFY commits with the refresh, and so happens once.

CREATE OR REPLACE FUNCTION freshet_private.alerts_on(target regclass) RETURNS TABLE (name text, condition text)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT name, condition FROM freshet_private.alerts JOIN freshet_private.stream_tables USING (id) WHERE relation = target;
END;

CREATE OR REPLACE FUNCTION freshet_internal.alerts_on(target regclass) RETURNS TABLE (name text, condition text)
BEGIN ATOMIC
    SELECT freshet_internal.check_owner(target);
    SELECT * FROM freshet_private.alerts_on(target);
END;

CREATE OR REPLACE FUNCTION freshet_internal.rows_meeting(rows text, alias name, condition text) RETURNS text
LANGUAGE sql STABLE
RETURN format(E'SELECT pg_catalog.jsonb_agg(pg_catalog.to_jsonb(%2$I.*)) FROM %1$s %2$I WHERE (%3$s\n)', rows, alias, condition);

-- It runs inside the refresh, as the owner and under the table's settings.
CREATE OR REPLACE FUNCTION freshet_internal.collect_alerts() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    alert record;
    met   jsonb;
BEGIN
    FOR alert IN SELECT * FROM freshet_internal.alerts_on(TG_RELID) LOOP
        BEGIN
            EXECUTE freshet_internal.rows_meeting('changed_rows', TG_TABLE_NAME, alert.condition) INTO met;
        EXCEPTION WHEN data_exception OR syntax_error_or_access_rule_violation THEN
            RAISE 'the condition of alert "%" failed: %', alert.name, SQLERRM USING ERRCODE = 'triggered_action_exception',
                HINT = 'Correct it with freshet.remove_alert and freshet.add_alert.';
        END;
        PERFORM set_config('freshet.alerted', concat_ws(',', nullif(current_setting('freshet.alerted', true), ''),
                           jsonb_build_object('name', alert.name, 'gained', TG_OP = 'INSERT', 'rows', met)), true)
        WHERE met IS NOT NULL;
    END LOOP;
    RETURN NULL;
END $$;

-- The columns that tell a row from others as its values change.
CREATE OR REPLACE FUNCTION freshet_private.alert_key(stream freshet_private.stream_tables, condition text) RETURNS text[]
LANGUAGE sql STABLE
RETURN ARRAY(
    SELECT attname::text FROM freshet_private.columns_of(stream.relation)
    WHERE coalesce(attnum = ANY (coalesce(
              (SELECT (indkey::smallint[])[0:indnkeyatts - 1] FROM pg_index WHERE indrelid = stream.relation AND indisunique AND indpred IS NULL AND indexprs IS NULL
               ORDER BY indisprimary DESC, indexrelid LIMIT 1), stream.key_columns)),
          strpos(condition, format('"%s"', attname)) = 0 AND attname <> ALL (regexp_split_to_array(lower(condition), '\W+'))));

CREATE OR REPLACE FUNCTION freshet_private.raise_alerts(stream freshet_private.stream_tables) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    collected CONSTANT text := current_setting('freshet.alerted', true);
    max_bytes CONSTANT int := 7999; -- of a notification
    crossing  record;
BEGIN
    IF coalesce(collected, '') = '' THEN
        RETURN;
    END IF;
    PERFORM set_config('freshet.alerted', '', true);
    FOR crossing IN
        WITH alerts AS MATERIALIZED (SELECT *, freshet_private.alert_key(stream, condition) AS key FROM freshet_private.alerts WHERE id = stream.id)
        SELECT channel, jsonb_build_object('alert', name, 'stream_table', stream.relation::text) AS heading, identity,
               freshet_internal.any_of(met) FILTER (WHERE gained) AS met
        FROM jsonb_to_recordset(('[' || collected || ']')::jsonb) batch (name text, gained boolean, rows jsonb)
        JOIN alerts USING (name), jsonb_array_elements(batch.rows) met,
        LATERAL (SELECT coalesce(jsonb_object_agg(part, met -> part), '{}') FROM unnest(alerts.key) part) k (identity)
        GROUP BY name, channel, identity HAVING count(*) FILTER (WHERE gained) > count(*) FILTER (WHERE NOT gained)
    LOOP
        PERFORM pg_notify(crossing.channel, payload::text)
        FROM unnest(ARRAY[crossing.heading || jsonb_build_object('key', crossing.identity, 'row', crossing.met),
                          crossing.heading || jsonb_build_object('key', crossing.identity), crossing.heading]) payload
        WHERE octet_length(payload::text) <= max_bytes LIMIT 1;
    END LOOP;
    -- A refresh that a crash took back would be done, and announced, again.
    PERFORM set_config('synchronous_commit', 'local', true) WHERE FOUND AND current_setting('synchronous_commit') = 'off';
END $$;

CREATE OR REPLACE FUNCTION freshet_private.add_alert(alert text, target regclass, condition text, channel text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stream CONSTANT freshet_private.stream_tables := freshet_private.lock_owned(target, false);
BEGIN
    IF (octet_length(alert) BETWEEN 1 AND 63 AND octet_length(channel) BETWEEN 1 AND 63 AND condition IS NOT NULL) IS NOT TRUE THEN
        RAISE 'an alert needs a condition, and a name and a channel of 1 to 63 bytes' USING ERRCODE = 'invalid_parameter_value';
    END IF;
    PERFORM freshet_private.run_as_owner(stream.id, freshet_internal.rows_meeting(
        format('(TABLE %s LIMIT 0)', target), (SELECT relname FROM pg_class WHERE oid = target), condition)), freshet_private.settle(stream.id);
    INSERT INTO freshet_private.alerts VALUES (alert, stream.id, condition, channel) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RAISE 'alert "%" already exists', alert USING ERRCODE = 'duplicate_object', HINT = 'Choose another name, or call freshet.remove_alert first.';
    END IF;
    EXECUTE format('CREATE OR REPLACE TRIGGER freshet_alerts_insert AFTER INSERT ON %1$s REFERENCING NEW TABLE changed_rows %2$s;
                    CREATE OR REPLACE TRIGGER freshet_alerts_delete AFTER DELETE ON %1$s REFERENCING OLD TABLE changed_rows %2$s',
                   target, 'EXECUTE FUNCTION freshet_internal.collect_alerts()');
END $$;

CREATE OR REPLACE FUNCTION freshet_private.remove_alert(alert text, caller name) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target CONSTANT regclass := (SELECT relation FROM freshet_private.alerts JOIN freshet_private.stream_tables USING (id) WHERE name = alert);
    stream freshet_private.stream_tables;
BEGIN
    IF target IS NULL THEN
        RAISE 'alert "%" does not exist', alert USING ERRCODE = 'undefined_object', HINT = 'freshet.alerts lists them.';
    ELSIF NOT pg_has_role(caller, freshet_private.owner_of(target), 'USAGE') THEN
        RAISE 'must be owner of table %', target USING ERRCODE = 'insufficient_privilege';
    END IF;
    stream := freshet_private.lock_owned(target, false);
    DELETE FROM freshet_private.alerts WHERE name = alert AND id = stream.id;
    IF NOT EXISTS (SELECT FROM freshet_private.alerts WHERE id = stream.id) THEN
        EXECUTE format('DROP TRIGGER IF EXISTS freshet_alerts_insert ON %1$s; DROP TRIGGER IF EXISTS freshet_alerts_delete ON %1$s', target);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION freshet_internal.add_alert(alert text, target regclass, condition text, channel text) RETURNS void
BEGIN ATOMIC
    SELECT freshet_internal.check_owner(target);
    SELECT freshet_private.add_alert(alert, target, condition, channel);
END;

CREATE OR REPLACE FUNCTION freshet.add_alert(name text, stream_table text, condition text, channel text DEFAULT 'freshet_alerts') RETURNS void
LANGUAGE plpgsql AS 'BEGIN PERFORM freshet_internal.add_alert(name, freshet_internal.lookup(stream_table), condition, channel); END';

CREATE OR REPLACE FUNCTION freshet.remove_alert(name text) RETURNS void
RETURN freshet_private.remove_alert(name, current_user);

CREATE OR REPLACE VIEW freshet.alerts WITH (security_barrier) AS
SELECT name, relation AS stream_table, condition, channel
FROM freshet_private.alerts JOIN freshet_private.stream_tables USING (id) JOIN pg_class c ON c.oid = relation
WHERE pg_has_role(relowner, 'USAGE');

GRANT SELECT ON freshet.alerts TO PUBLIC;
