-- Has each view that was made through the proxy read the stored rows.
CREATE OR REPLACE FUNCTION freshet_private.release_views() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    view pg_class;
BEGIN
    FOR view IN
        SELECT c.* FROM pg_class c WHERE relkind = 'v' AND oid IN (
            SELECT ev_class FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
            WHERE refclassid = 'pg_proc'::regclass AND refobjid = 'freshet.pending(anyelement, text[])'::regprocedure)
    LOOP
        PERFORM freshet_private.check_literals(view.oid);
        EXECUTE format('CREATE OR REPLACE VIEW %s %s AS %s', view.oid::regclass, 'WITH (' || array_to_string(view.reloptions, ', ') || ')',
            regexp_replace(freshet_private.canonical(view.oid), 'freshet\.pending\((NULL::(?:[^")]|"[^"]*")+)\)', '(SELECT NULL::tid, \1 WHERE false)', 'g'));
    END LOOP;
END $$;

-- Leaves the database as if Freshet had never been there, but for its stream tables, which become plain ones.
CREATE OR REPLACE FUNCTION freshet_private.uninstall() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning SET lock_timeout = '5s' AS $$
DECLARE
    schemas CONSTANT name[] := ARRAY['freshet', 'freshet_internal', 'freshet_private', 'stream table'];
    stream  freshet_private.stream_tables;
    users   text;
BEGIN
    IF freshet_internal.leader_seen_at() > clock_timestamp() - interval '3s' OR EXISTS (SELECT FROM freshet_private.advisory_locks('node')) THEN
        RAISE 'a node is working on database "%": stop every node, and try again', current_database() USING ERRCODE = 'object_in_use';
    END IF;
    PERFORM freshet_private.release_views();
    PERFORM freshet_private.stop_capture(id) FROM freshet_private.sources;
    FOR stream IN SELECT s.* FROM freshet_private.stream_tables s JOIN pg_class c ON c.oid = relation LOOP
        PERFORM freshet_private.drop_orphaned_publication(stream.id);
        EXECUTE format('DROP TRIGGER IF EXISTS freshet_guard ON %1$s; DROP TRIGGER IF EXISTS freshet_alerts_insert ON %1$s;
                        DROP TRIGGER IF EXISTS freshet_alerts_delete ON %1$s; DROP INDEX IF EXISTS %2$s.freshet_%3$s_rows',
                       stream.relation, (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = stream.relation), stream.id);
        PERFORM freshet_private.unpublish(jsonb_populate_record(NULL::freshet_private.members,
                                          jsonb_build_object('relation', stream.relation, 'original_identity', 'DEFAULT')));
    END LOOP;
    SELECT string_agg(DISTINCT pg_describe_object(classid, objid, objsubid), ', ') INTO users
    FROM pg_depend, pg_identify_object(refclassid, refobjid, 0) used, pg_identify_object(classid, objid, 0) dependent
    WHERE deptype = 'n' AND refobjid >= 16384 AND btrim(used.schema, '"') = ANY (schemas)
      AND dependent.identity !~ '(^| )(freshet|freshet_internal|freshet_private|"stream table")\.';
    IF users IS NOT NULL THEN
        RAISE 'these use Freshet''s functions or views, so drop or change them first: %', users USING ERRCODE = 'dependent_objects_still_exist';
    END IF;
    PERFORM freshet_private.drop_slot();
    DROP PUBLICATION IF EXISTS freshet;
END $$;
