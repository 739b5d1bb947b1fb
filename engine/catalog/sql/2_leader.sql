-- A standby that is promoted soon after an unlogged sequence was created can be left with an empty page for it.
CREATE OR REPLACE FUNCTION freshet_private.repair_sequences() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    sequence regclass;
BEGIN
    FOR sequence IN
        SELECT oid FROM pg_class WHERE relnamespace = 'freshet_private'::regnamespace AND relkind = 'S' AND relpersistence = 'u'
    LOOP
        BEGIN
            PERFORM pg_sequence_last_value(sequence);
        EXCEPTION WHEN internal_error THEN
            EXECUTE format('DROP SEQUENCE %1$s; CREATE UNLOGGED SEQUENCE %1$s MINVALUE 0', sequence);
        END;
    END LOOP;
END $$;

-- When a leader last showed that it was alive.
CREATE OR REPLACE FUNCTION freshet_internal.leader_seen_at() RETURNS timestamptz
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN to_timestamp(nullif(pg_sequence_last_value('freshet_private.heartbeat'), 0) / 1000.0);
END $$;

CREATE OR REPLACE FUNCTION freshet_private.note_leader_alive() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM setval('freshet_private.heartbeat', (1000 * extract(epoch FROM clock_timestamp()))::bigint);
END $$;

-- Ends an earlier leader's sessions that hold something which the next one needs: an open transaction, or the
-- lock on which readers wait for capture. A frozen node would hold them for ever. check_term disarms the rest.
CREATE OR REPLACE FUNCTION freshet_private.evict_leader() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_stat_clear_snapshot();
    PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = session_user AND pid <> pg_backend_pid() AND pid IN (
        SELECT pid FROM pg_locks
        WHERE granted AND (relation = 'freshet_private.leader'::regclass AND mode = 'RowShareLock'
                           OR locktype = 'advisory' AND classid = freshet_internal.lock_class('round') AND mode = 'ExclusiveLock'));
END $$;

-- Makes a token the only one that check_term accepts. Cluster and term say who may do so while the holder is alive.
-- A token is never used twice, so nothing rests on Raft's having chosen only one leader for a term.
CREATE OR REPLACE FUNCTION freshet_private.claim_leadership(new_cluster text, new_term bigint, new_token text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holder freshet_private.leader;
BEGIN
    PERFORM pg_advisory_xact_lock(freshet_internal.lock_class('leader'), 0), freshet_private.repair_sequences();
    holder := (SELECT l FROM freshet_private.leader l);
    IF freshet_internal.leader_seen_at() > clock_timestamp() - interval '10s' THEN
        IF holder.cluster <> new_cluster THEN
            RAISE 'another Freshet cluster, led by node %, is working on database "%": join it, stop it, or change --upstream',
                (SELECT string_agg(concat_ws(' at ', node_id, nullif(address, '')), ', ') FROM freshet_private.nodes WHERE leads),
                current_database() USING ERRCODE = 'FR005';
        ELSIF holder.term > new_term THEN
            RAISE 'term % has been superseded by term %', new_term, holder.term USING ERRCODE = 'FR002';
        END IF;
    END IF;
    SET LOCAL lock_timeout = '20ms';
    LOOP
        PERFORM freshet_private.evict_leader();
        BEGIN
            LOCK freshet_private.leader IN EXCLUSIVE MODE;
            EXIT;
        EXCEPTION WHEN lock_not_available THEN
            NULL; -- a transaction began between the two statements
        END;
    END LOOP;
    UPDATE freshet_private.leader SET cluster = new_cluster, term = new_term, token = new_token;
    PERFORM freshet_private.evict_leader(), freshet_private.note_leader_alive();
END $$;

-- Starts every transaction of the leader. The lock keeps the term from changing until it commits.
CREATE OR REPLACE FUNCTION freshet_private.check_term(own_token text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    LOCK freshet_private.leader IN ROW SHARE MODE;
    IF NOT EXISTS (SELECT FROM freshet_private.leader WHERE token = own_token) THEN
        RAISE 'this term has been superseded' USING ERRCODE = 'FR002';
    END IF;
END $$;

-- Ends each of them. It undoes the settings that a user's function may have left, but not a request to wait for the disk.
CREATE OR REPLACE FUNCTION freshet_private.reset_session() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    commit_mode CONSTANT pg_catalog.text := pg_catalog.current_setting('synchronous_commit');
BEGIN
    RESET ALL;
    IF commit_mode <> 'off' THEN
        SET LOCAL synchronous_commit = local;
    END IF;
END $$;

-- The leader's sign of life, with its view of the cluster. It writes no WAL while that stays the same.
CREATE OR REPLACE FUNCTION freshet_private.beat(members jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH seen AS (
        SELECT "ID", "Address", "Leading", CASE WHEN NOT "Answers" THEN coalesce(old.silent_since, now()) END
        FROM jsonb_to_recordset(members) m ("ID" text, "Address" text, "Leading" boolean, "Answers" boolean)
        LEFT JOIN freshet_private.nodes old ON old.node_id = "ID"
    ), removed AS (
        DELETE FROM freshet_private.nodes WHERE node_id NOT IN (SELECT "ID" FROM seen))
    INSERT INTO freshet_private.nodes (TABLE seen EXCEPT TABLE freshet_private.nodes)
    ON CONFLICT (node_id) DO UPDATE SET address = excluded.address, leads = excluded.leads, silent_since = excluded.silent_since;
    PERFORM freshet_private.note_leader_alive();
END $$;

CREATE OR REPLACE VIEW freshet.nodes AS
SELECT node_id, nullif(address, '') AS address, CASE WHEN leads THEN 'leader' ELSE 'follower' END AS role,
       coalesce(silent_since, freshet_internal.leader_seen_at()) AS last_seen
FROM freshet_private.nodes;

GRANT SELECT ON freshet.nodes TO PUBLIC;
