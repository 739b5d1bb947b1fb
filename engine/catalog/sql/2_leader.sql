-- Makes the calling session the database's leader for as long as it lives.
CREATE OR REPLACE FUNCTION freshet_private.claim_leadership(new_cluster text, new_term bigint) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holder freshet_private.leader := (SELECT l FROM freshet_private.leader l);
BEGIN
    IF holder.cluster = new_cluster AND holder.term > new_term THEN
        RAISE 'term % has been superseded by term %', new_term, holder.term USING ERRCODE = 'FR002';
    END IF;
    IF NOT pg_try_advisory_lock(freshet_internal.lock_class('leader'), 0) THEN
        IF holder.cluster <> new_cluster THEN
            RAISE 'another Freshet cluster is working on database "%"', current_database()
                USING ERRCODE = 'object_in_use', HINT = 'Stop it, or point this node at another server.';
        END IF;
        -- An earlier leader's sessions outlive it until Postgres notices that it is gone.
        PERFORM pg_terminate_backend(pid, 5000) FROM pg_stat_activity
        WHERE datname = current_database() AND usename = session_user
          AND application_name = 'freshet leader' AND pid <> pg_backend_pid()
          AND backend_start < (SELECT backend_start FROM pg_stat_activity WHERE pid = pg_backend_pid());
        PERFORM pg_advisory_lock(freshet_internal.lock_class('leader'), 0);
    END IF;
    PERFORM pg_terminate_backend(pid, 5000) FROM pg_locks
    WHERE relation = 'freshet_private.leader'::regclass AND mode = 'RowShareLock'
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database());
    LOCK freshet_private.leader IN EXCLUSIVE MODE;
    UPDATE freshet_private.leader SET cluster = new_cluster, term = new_term;
END $$;

-- Starts every transaction of the leader. The lock keeps the term from changing until it commits.
CREATE OR REPLACE FUNCTION freshet_private.check_term(own_cluster text, own_term bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    LOCK freshet_private.leader IN ROW SHARE MODE;
    IF NOT EXISTS (SELECT FROM freshet_private.leader WHERE cluster = own_cluster AND term = own_term) THEN
        RAISE 'term % has been superseded', own_term USING ERRCODE = 'FR002';
    END IF;
END $$;
