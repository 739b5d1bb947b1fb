-- How many rows this transaction has written to tables whose triggers can wait for its commit.
CREATE OR REPLACE FUNCTION freshet_internal.deferrable_writes() RETURNS numeric
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT sum(pg_stat_get_xact_tuples_inserted(tgrelid) + pg_stat_get_xact_tuples_updated(tgrelid)
                       + pg_stat_get_xact_tuples_deleted(tgrelid))
            FROM pg_trigger WHERE tgdeferrable);
END $$;

-- Runs, as the owner, what the owner's code has left for the commit, where it would run as the session's role:
-- deferred triggers, those that they defer in turn, and the queries of cursors WITH HOLD.
CREATE OR REPLACE FUNCTION freshet_internal.settle() RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    written numeric := freshet_internal.deferrable_writes();
    before  numeric;
    rounds  int := 0;
    held    text;
BEGIN
    WHILE written IS DISTINCT FROM before LOOP
        rounds := rounds OPERATOR(pg_catalog.+) 1;
        IF rounds OPERATOR(pg_catalog.>) 100 THEN
            RAISE 'deferred triggers keep deferring others' USING ERRCODE = 'program_limit_exceeded';
        END IF;
        SET CONSTRAINTS ALL IMMEDIATE;
        before := written;
        written := freshet_internal.deferrable_writes();
    END LOOP;
    FOR held IN SELECT name FROM pg_catalog.pg_cursors WHERE is_holdable AND creation_time OPERATOR(pg_catalog.>=) pg_catalog.transaction_timestamp() LOOP
        EXECUTE pg_catalog.format('CLOSE %I', held);
    END LOOP;
    RETURN NULL;
END $$;

-- Follows any run of a stream table's code in a session that is not its owner's.
CREATE OR REPLACE FUNCTION freshet_private.settle(target int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (SELECT pg_get_userbyid(freshet_private.owner_of(relation)) <> session_user FROM freshet_private.stream_tables WHERE id = target) THEN
        PERFORM freshet_private.run_as_owner(target, 'SELECT freshet_internal.settle()');
    END IF;
END $$;
