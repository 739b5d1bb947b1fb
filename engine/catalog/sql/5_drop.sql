-- Removes all that Freshet keeps for a stream table, but not the table.
CREATE OR REPLACE FUNCTION freshet_private.forget(target int) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
BEGIN
    PERFORM freshet_private.drop_orphaned_publication(target), freshet_private.drop_objects(format('^t%s_', target));
    IF freshet_private.query_view(target) IS NOT NULL THEN
        EXECUTE format('DROP VIEW %s CASCADE', freshet_private.query_view(target));
    END IF;
    DELETE FROM freshet_private.history WHERE id = target;
    DELETE FROM freshet_private.stream_tables WHERE id = target;
END $$;

-- Stream tables with those that depend on them, which takes cascade.
CREATE OR REPLACE FUNCTION freshet_private.with_dependents(targets regclass[], cascade boolean) RETURNS regclass[]
LANGUAGE plpgsql AS $$
DECLARE
    stream    freshet_private.stream_tables;
    dependent regclass;
    doomed    regclass[] := targets;
BEGIN
    FOR stream IN SELECT * FROM freshet_private.stream_tables WHERE relation = ANY (targets) LOOP
        FOREACH dependent IN ARRAY freshet_private.dependents(stream.id) LOOP
            CONTINUE WHEN dependent = ANY (doomed);
            IF NOT cascade THEN
                RAISE 'cannot drop stream table % because stream table % depends on it', stream.relation, dependent
                    USING ERRCODE = 'dependent_objects_still_exist', HINT = 'Use DROP ... CASCADE to drop the dependent objects too.';
            END IF;
            RAISE NOTICE 'drop cascades to stream table %', dependent;
            doomed := doomed || dependent;
        END LOOP;
    END LOOP;
    RETURN doomed;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.drop_tables(doomed regclass[], cascade boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    stream freshet_private.stream_tables;
BEGIN
    FOR stream IN SELECT * FROM freshet_private.stream_tables WHERE relation = ANY (doomed) ORDER BY id DESC LOOP
        -- Readers lock the table before anything private; so must we.
        EXECUTE format('LOCK %s', stream.relation);
        PERFORM freshet_private.forget(stream.id);
        EXECUTE format('DROP FUNCTION IF EXISTS freshet_internal.pending(%1$s, boolean, text[]), freshet_private.pending(%1$s, regclass, boolean, boolean, text[]),
                                                freshet_internal.is_current(%1$s, text[]), freshet_private.is_current(%1$s, text[])', stream.relation);
    END LOOP;
    EXECUTE format('DROP TABLE %s %s', array_to_string(doomed, ', '), CASE WHEN cascade THEN 'CASCADE' END);
END $$;

-- Returns the publications that went with the tables, for the caller to drop with its own rights.
CREATE OR REPLACE FUNCTION freshet_private.unregister(targets regclass[], cascade boolean) RETURNS name[]
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    doomed       regclass[];
    publications name[];
BEGIN
    PERFORM freshet_private.lock_owned(target, true) FROM unnest(targets) target;
    doomed := freshet_private.with_dependents(targets, cascade);
    publications := ARRAY(SELECT freshet_private.unbind(id) FROM freshet_private.stream_tables WHERE relation = ANY (doomed));
    PERFORM freshet_private.drop_tables(doomed, cascade), pg_notify('freshet', '');
    RETURN array_remove(publications, NULL);
END $$;
