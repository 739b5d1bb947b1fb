-- Finishes what a plain DROP ... CASCADE began. A table cannot depend on its query, so Postgres drops only one of them.
CREATE OR REPLACE FUNCTION freshet_private.drop_orphans(wait boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stream freshet_private.stream_tables;
BEGIN
    FOR stream IN
        SELECT * FROM freshet_private.stream_tables s
        WHERE freshet_private.owner_of(query) IS NULL OR freshet_private.owner_of(relation) IS NULL
    LOOP
        PERFORM pg_advisory_xact_lock(freshet_internal.lock_class('table'), stream.id) WHERE wait;
        CONTINUE WHEN NOT pg_try_advisory_xact_lock(freshet_internal.lock_class('table'), stream.id);
        IF freshet_private.owner_of(stream.relation) IS NULL THEN
            PERFORM freshet_private.forget(stream.id);
        ELSE
            RAISE NOTICE 'drop cascades to stream table %', stream.relation;
            PERFORM freshet_private.drop_tables(freshet_private.with_dependents(ARRAY[stream.relation], true), true);
        END IF;
    END LOOP;
END $$;

-- Clears away orphans, and the objects of past builds.
CREATE OR REPLACE FUNCTION freshet_private.sweep() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM freshet_private.drop_orphans(false);
    DELETE FROM freshet_private.capture_choices WHERE freshet_private.owner_of(relation) IS NULL;
    PERFORM freshet_private.drop_objects(format('^t%s_b%s_', s.id, old.build))
    FROM (SELECT DISTINCT m[1]::int AS id, m[2]::int AS build
          FROM pg_proc, regexp_match(proname, '^t(\d+)_b(\d+)_refresh$') m
          WHERE proname LIKE 't%' AND pronamespace = 'freshet_private'::regnamespace) old
    JOIN freshet_private.stream_tables s ON s.id = old.id AND s.build > old.build;
END $$;

-- Does at once, in the transaction of some plain DDL, what the leader would do within seconds of its commit.
CREATE OR REPLACE FUNCTION freshet_internal.follow_ddl() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM freshet_private.drop_orphans(true);
    PERFORM freshet_private.unpublish(m) FROM freshet_private.members m JOIN pg_class c ON c.oid = m.relation
    WHERE capture = 'wal' AND relkind = 'r' AND (relreplident <> 'f' OR NOT freshet_private.wal_can_cover(m.relation));
    PERFORM freshet_private.announce(relation) FROM freshet_private.stream_tables JOIN pg_class c ON c.oid = relation
    WHERE relname <> known_as;
END $$;
