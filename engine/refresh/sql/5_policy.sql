-- Refresh policies: a schedule, and an age from which buckets are frozen.

-- Stable, so that it goes with the stored rows of the calling statement's snapshot.
CREATE OR REPLACE FUNCTION freshet_internal.frozen_before(target int) RETURNS timestamptz
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT p.frozen_before FROM freshet_private.progress p WHERE id = target);
END $$;

-- The condition that a row of a stream table or its query is not in a frozen bucket.
CREATE OR REPLACE FUNCTION freshet_private.is_thawed(stream freshet_private.stream_tables) RETURNS text
LANGUAGE sql STABLE
RETURN coalesce((SELECT format('(%I < (SELECT freshet_internal.frozen_before(%s))) IS NOT TRUE', attname, stream.id)
                 FROM pg_attribute WHERE attrelid = stream.relation AND attnum = stream.bucket_column AND freshet_private.freezes(stream)), 'true');

CREATE OR REPLACE FUNCTION freshet_private.check_start_offset(stream freshet_private.stream_tables) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF stream.start_offset IS NOT NULL AND stream.bucket_column IS NULL THEN
        RAISE 'stream table % has no time buckets to freeze', stream.relation USING ERRCODE = 'feature_not_supported',
            HINT = 'start_offset needs a query that returns all its GROUP BY keys, one of them a timestamp or a date.';
    ELSIF stream.start_offset <= stream.bucket_width THEN
        RAISE 'start_offset would freeze buckets of stream table % that are still open', stream.relation USING ERRCODE = 'invalid_parameter_value',
            HINT = format('Make it more than their width, %s.', stream.bucket_width);
    END IF;
END $$;

-- Returns whether the table is being rebuilt.
CREATE OR REPLACE FUNCTION freshet_private.set_start_offset(target regclass, age interval) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stream freshet_private.stream_tables := freshet_private.lock_owned(target, false);
    starts CONSTANT boolean := age IS NOT NULL AND NOT freshet_private.freezes(stream);
    known  CONSTANT boolean := stream.fingerprint IS NOT NULL OR stream.bucket_column IS NOT NULL;
BEGIN
    stream.start_offset := age;
    PERFORM freshet_private.check_start_offset(stream) WHERE known;
    IF age <= '0' THEN
        RAISE 'start_offset must be positive' USING ERRCODE = 'invalid_parameter_value';
    ELSIF starts AND EXISTS (SELECT FROM freshet_private.stream_tables s, freshet_private.views_under(s.query) v
                             WHERE v.relation = stream.query AND s.id <> stream.id) THEN
        RAISE 'other stream tables read the query of stream table %, and would not see its frozen rows', target
            USING ERRCODE = 'dependent_objects_still_exist', HINT = 'Add the policy first, and then build on the table.';
    END IF;
    IF age IS NOT NULL AND known THEN
        -- What is frozen must be complete, also if the raw rows go right after this call.
        PERFORM freshet_private.refresh_owned(target, false);
        UPDATE freshet_private.progress SET frozen_before = greatest(frozen_before, data_timestamp - age) WHERE id = stream.id;
    END IF;
    UPDATE freshet_private.stream_tables SET start_offset = age WHERE id = stream.id;
    PERFORM freshet_private.reset(target) WHERE starts OR NOT known;
    RETURN starts;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.unfreeze(target regclass) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT freshet_private.set_start_offset(target, NULL);
    UPDATE freshet_private.progress SET frozen_before = NULL WHERE id = (SELECT id FROM freshet_private.stream_tables WHERE relation = target);
    SELECT freshet_private.reset(target);
END;

CREATE OR REPLACE FUNCTION freshet_internal.set_policy(target regclass, schedule text, start_offset interval) RETURNS void
BEGIN ATOMIC
    SELECT freshet_internal.check_owner(target);
    SELECT freshet_internal.signal_load(target, false) WHERE freshet_private.set_start_offset(target, start_offset);
    SELECT freshet_private.configure(target, jsonb_build_object('schedule', schedule), NULL);
END;

CREATE OR REPLACE FUNCTION freshet.add_refresh_policy(
    name text, schedule_interval interval DEFAULT NULL, start_offset interval DEFAULT NULL, end_offset interval DEFAULT NULL)
RETURNS void LANGUAGE plpgsql SET IntervalStyle = 'postgres' AS $$
BEGIN
    PERFORM freshet_internal.set_policy(freshet_internal.lookup(name), schedule_interval::text, start_offset);
    IF end_offset IS NOT NULL THEN
        RAISE NOTICE 'end_offset is not needed: the newest buckets cost only their changes, and reads of them are exact';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION freshet.remove_refresh_policy(name text) RETURNS void
LANGUAGE plpgsql AS 'BEGIN PERFORM freshet_internal.set_policy(freshet_internal.lookup(name), NULL, NULL); END';

CREATE OR REPLACE FUNCTION freshet_internal.unfreeze(target regclass) RETURNS void
BEGIN ATOMIC
    SELECT freshet_internal.check_owner(target);
    SELECT freshet_private.unfreeze(target), freshet_internal.signal_load(target, false);
END;

CREATE OR REPLACE FUNCTION freshet.unfreeze(name text) RETURNS void
LANGUAGE plpgsql AS 'BEGIN PERFORM freshet_internal.unfreeze(freshet_internal.lookup(name)); END';
