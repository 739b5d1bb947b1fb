CREATE OR REPLACE FUNCTION freshet_private.round_key(captured bigint) RETURNS int
LANGUAGE sql IMMUTABLE
RETURN (captured % 2147483648)::int;

-- Whether the caller's snapshot sees all of a WAL buffer, given the sequence that holds the last transaction to write it.
CREATE OR REPLACE FUNCTION freshet_private.sees_last_batch(changed regclass) RETURNS boolean
LANGUAGE sql
RETURN pg_visible_in_snapshot(coalesce(pg_sequence_last_value(changed), 0)::text::xid8, pg_current_snapshot());

-- Capture queues behind a VACUUM FULL of a catalog. If that waits for us, it is a deadlock that Postgres does not see.
CREATE OR REPLACE FUNCTION freshet_private.holds_up_catalog() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_locks WHERE CASE WHEN NOT granted AND relation < 16384 THEN pg_backend_pid() = ANY (pg_blocking_pids(pid)) END);
END $$;

-- Returns true once every transaction that has committed so far is in the buffers.
CREATE OR REPLACE FUNCTION freshet_private.fence(max_wait interval) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    target   CONSTANT bigint := pg_current_wal_insert_lsn() - '0/0';
    captured bigint := coalesce(pg_sequence_last_value('freshet_private.captured'), 0);
    seen     bigint;
    deadline timestamptz;
    pause_at timestamptz;
    ignored  text;
BEGIN
    IF captured >= target THEN
        RETURN true;
    END IF;
    deadline := clock_timestamp() + max_wait;
    LOOP
        pause_at := least(deadline, clock_timestamp() + interval '250ms');
        -- The block always ends in an exception, which releases its locks and restores lock_timeout.
        BEGIN
            IF current_setting('server_version_num')::int >= 170000 THEN
                ignored := pg_logical_emit_message(false, 'freshet fence', timestamptz_send(clock_timestamp()), true);
            ELSE
                ignored := pg_advisory_xact_lock_shared(freshet_internal.lock_class('reader waits'), 0);
                ignored := pg_logical_emit_message(false, 'freshet fence', timestamptz_send(clock_timestamp()));
            END IF;
            WHILE captured < target AND clock_timestamp() < pause_at LOOP
                ignored := set_config('lock_timeout', greatest(1, 1000 * date_part('epoch', pause_at - clock_timestamp()))::int::text, true);
                ignored := pg_advisory_xact_lock_shared(freshet_internal.lock_class('round'), freshet_private.round_key(captured));
                seen := captured;
                captured := coalesce(pg_sequence_last_value('freshet_private.captured'), 0);
                IF captured = seen THEN
                    ignored := pg_sleep(0.005); -- nobody held the lock: capture is not running
                END IF;
            END LOOP;
            RAISE lock_not_available;
        EXCEPTION WHEN lock_not_available THEN
            IF captured >= target OR clock_timestamp() >= deadline OR freshet_private.holds_up_catalog() THEN
                RETURN captured >= target;
            END IF;
        END;
    END LOOP;
END $$;

-- Whether this transaction, or with anyone set any open one, may have written to some tables.
CREATE OR REPLACE FUNCTION freshet_private.has_writer(tables oid[], anyone boolean) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_locks
                   WHERE relation = ANY (tables) AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND granted
                     AND (anyone OR pid = pg_backend_pid()));
END $$;

-- Runs on a fresh snapshot under READ COMMITTED, and so notices a slot lost while the reader waited.
CREATE OR REPLACE FUNCTION freshet_private.is_current_build(target int, expected int) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM freshet_private.stream_tables WHERE id = target AND build = expected);
END $$;

-- Waits until the buffers hold every change that the caller's snapshot sees. Returns what prevents that, or NULL.
CREATE OR REPLACE FUNCTION freshet_private.await_changes(stream freshet_private.stream_tables, max_wait interval)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    isolation CONSTANT text := current_setting('transaction_isolation');
BEGIN
    IF NOT stream.fenced THEN
        RETURN NULL;
    ELSIF pg_is_in_recovery() THEN
        RETURN 'a standby cannot wait for capture';
    END IF;
    IF isolation = 'serializable' THEN
        -- Stored rows stand in for the sources, so later writers must conflict with us as if we had scanned them.
        PERFORM freshet_private.run_as_owner(stream.id, format('SELECT NULL::json FROM %s TABLESAMPLE SYSTEM (0)', freshet_internal.qualified(source)))
        FROM unnest(stream.captured_tables) source;
        IF freshet_private.has_writer(freshet_private.source_tables(stream), true) THEN
            RETURN 'a serializable transaction met an open writer of a source';
        END IF;
    END IF;
    BEGIN
        IF NOT freshet_private.fence(max_wait) THEN
            RETURN 'capture did not catch up within freshet.max_wait';
        END IF;
    EXCEPTION WHEN internal_error THEN
        RETURN 'capture has not resumed since the server was promoted'; -- see repair_sequences
    END;
    IF NOT freshet_private.is_current_build(stream.id, stream.build) THEN
        RETURN 'it is being rebuilt';
    ELSIF isolation IN ('repeatable read', 'serializable') THEN
        IF EXISTS (SELECT FROM freshet_private.consumers
                   WHERE id = stream.id AND NOT freshet_private.sees_last_batch(to_regclass(format('freshet_private.s%s_changed', source)))) THEN
            RETURN 'a source changed after the snapshot of this transaction';
        END IF;
    END IF;
    RETURN NULL;
END $$;
