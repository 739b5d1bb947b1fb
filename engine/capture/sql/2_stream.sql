CREATE OR REPLACE FUNCTION freshet_private.slot_name() RETURNS name
LANGUAGE sql STABLE
RETURN (SELECT 'freshet_' || oid::text FROM pg_database WHERE datname = current_database());

CREATE OR REPLACE FUNCTION freshet_private.wal_available() RETURNS boolean
LANGUAGE sql STABLE
RETURN current_setting('wal_level') = 'logical'
   AND (SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = session_user)
   AND (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> freshet_private.slot_name())
       < current_setting('max_replication_slots')::int;

CREATE OR REPLACE FUNCTION freshet_private.create_publication() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = 'freshet') THEN
        -- From 18 on, a generated column added to a published table breaks its updates unless it is published too.
        EXECUTE 'CREATE PUBLICATION freshet' || CASE WHEN current_setting('server_version_num')::int >= 180000
                                                THEN ' WITH (publish_generated_columns = stored)' ELSE '' END;
        UPDATE freshet_private.capture_position SET lsn = NULL;
    END IF;
END $$;

-- Where streaming can resume without a gap, or NULL. A slot is never confirmed past the stored position,
-- so one that stands further on is not the slot that filled the buffers.
CREATE OR REPLACE FUNCTION freshet_private.resume_position() RETURNS pg_lsn
LANGUAGE sql STABLE
RETURN (SELECT lsn FROM freshet_private.capture_position, pg_replication_slots
        WHERE slot_name = freshet_private.slot_name() AND wal_status <> 'lost'
          AND confirmed_flush_lsn <= lsn AND lsn <= pg_current_wal_insert_lsn());

-- pg_terminate_backend's own wait looks only every 100 ms.
CREATE OR REPLACE FUNCTION freshet_private.evict_slot_holder() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    deadline CONSTANT timestamptz := clock_timestamp() + interval '5s';
BEGIN
    LOOP
        PERFORM pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = freshet_private.slot_name() AND active;
        EXIT WHEN NOT FOUND OR clock_timestamp() > deadline;
        PERFORM pg_sleep(0.001);
    END LOOP;
END $$;

-- From 17 on, a standby can keep a copy of the slot.
CREATE OR REPLACE FUNCTION freshet_private.create_slot() RETURNS pg_lsn
LANGUAGE plpgsql SET lock_timeout = 0 AS $$
BEGIN
    IF current_setting('server_version_num')::int >= 170000 THEN
        RETURN (pg_create_logical_replication_slot(freshet_private.slot_name(), 'pgoutput', failover => true)).lsn;
    END IF;
    RETURN (pg_create_logical_replication_slot(freshet_private.slot_name(), 'pgoutput')).lsn;
END $$;

-- Returns false once the slot restarts after a position. Until then it has Postgres log its running transactions, which
-- makes a restart point. Creating a slot is the only way to that which needs no superuser.
CREATE OR REPLACE FUNCTION freshet_private.offer_restart_point(goal pg_lsn) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_drop_replication_slot((pg_create_logical_replication_slot(slot_name || '_passing', 'pgoutput', true)).slot_name)
    FROM pg_replication_slots WHERE slot_name = freshet_private.slot_name() AND restart_lsn < goal;
    RETURN FOUND;
END $$;

-- Records a gap in capture that ends at a position, or has not ended. No build that depends on WAL survives it.
CREATE OR REPLACE FUNCTION freshet_private.record_gap(until pg_lsn) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM freshet_private.discard_build(id) FROM freshet_private.stream_tables WHERE fenced AND fingerprint IS NOT NULL;
    PERFORM freshet_private.store_position(until, ARRAY(
        SELECT id FROM freshet_private.sources WHERE capture = 'wal' AND until IS NOT NULL), NULL);
    PERFORM setval('freshet_private.captured', 0), pg_notify('freshet', '');
END $$;

CREATE OR REPLACE FUNCTION freshet_private.drop_slot() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM freshet_private.record_gap(NULL), freshet_private.evict_slot_holder();
    PERFORM pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = freshet_private.slot_name();
END $$;

CREATE OR REPLACE FUNCTION freshet_private.tally(source int, more bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    counter CONSTANT regclass := format('freshet_private.s%s_rows', source);
BEGIN
    RETURN setval(counter, coalesce(pg_sequence_last_value(counter), 0) + more);
END $$;

-- Stores the position with a batch, and notes for each source that it changed the batch's transaction and its number of rows.
CREATE OR REPLACE FUNCTION freshet_private.store_position(reached pg_lsn, changed int[], counts bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ignored bigint;
BEGIN
    UPDATE freshet_private.capture_position SET lsn = reached;
    FOR i IN 1 .. cardinality(changed) LOOP
        ignored := setval(format('freshet_private.s%s_changed', changed[i])::regclass, pg_current_xact_id()::text::bigint);
        ignored := freshet_private.tally(changed[i], coalesce(counts[i], 0));
    END LOOP;
END $$;

-- About how many changes have ever been streamed for a stream table, or NULL if triggers capture some. A crash resets it.
CREATE OR REPLACE FUNCTION freshet_private.streamed_rows(target int) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT sum(coalesce(pg_sequence_last_value(tally), 0))
            FROM freshet_private.consumers, to_regclass(format('freshet_private.s%s_rows', source)) tally
            WHERE id = target HAVING count(tally) = count(*)
               AND NOT EXISTS (SELECT FROM freshet_private.members WHERE source = ANY (array_agg(consumers.source)) AND capture = 'trigger'));
END $$;

-- Tells readers how far the buffers reach. They queue on a lock named after the position that they saw.
CREATE OR REPLACE FUNCTION freshet_private.publish(reached pg_lsn, previous pg_lsn,
    OUT next_xid bigint, OUT inserted pg_lsn, OUT microseconds bigint)
LANGUAGE plpgsql AS $$
DECLARE
    class CONSTANT int := freshet_internal.lock_class('round');
    done  boolean;
BEGIN
    done := pg_try_advisory_lock(class, freshet_private.round_key((reached - '0/0')::bigint));
    done := setval('freshet_private.captured', (reached - '0/0')::bigint) IS NOT NULL;
    IF previous <> '0/0' THEN
        done := pg_advisory_unlock(class, freshet_private.round_key((previous - '0/0')::bigint));
    END IF;
    next_xid := pg_snapshot_xmax(pg_current_snapshot())::text::bigint;
    inserted := pg_current_wal_insert_lsn();
    microseconds := 1e6 * date_part('epoch', clock_timestamp() - '2000-01-01 00:00+00');
END $$;

-- Before 17 a reader cannot flush its own fence message. A commit does it.
CREATE OR REPLACE FUNCTION freshet_private.flush_for_readers() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    -- With nothing to flush, the insert position can still be a page header ahead.
    IF pg_current_wal_flush_lsn() + 40 >= pg_current_wal_insert_lsn()
       OR pg_try_advisory_xact_lock(freshet_internal.lock_class('reader waits'), 0) THEN
        RETURN false;
    END IF;
    PERFORM set_config('synchronous_commit', 'local', true), pg_logical_emit_message(true, 'freshet flush', '');
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.wal_layouts()
RETURNS TABLE (relation oid, source int, member int, is_child boolean, since text, attnums smallint[], names bytea[], types oid[],
               time_column smallint, marker_times text[])
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT m.relation::oid, s.id, m.id, m.is_child, m.since::text, used.*, coalesce(s.time_column, 0::smallint), freshet_private.marker_times(m, s)
    FROM freshet_private.sources s
    JOIN freshet_private.members m ON m.source = s.id AND m.capture = 'wal' AND m.state <> 'leaving',
         LATERAL (SELECT array_agg(attnum ORDER BY attnum),
                         array_agg(convert_to(attname::text, getdatabaseencoding()) ORDER BY attnum),
                         array_agg(atttypid ORDER BY attnum)
                  FROM pg_attribute WHERE attrelid = s.relation AND attnum = ANY (s.columns)) used
    ORDER BY m.id;
END;
