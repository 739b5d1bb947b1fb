-- The binding between a stream table and its downstream publication.

CREATE OR REPLACE FUNCTION freshet_internal.drop_publications(names name[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    doomed name;
BEGIN
    FOREACH doomed IN ARRAY names LOOP
        EXECUTE format('DROP PUBLICATION %I', doomed);
    END LOOP;
END $$;

-- What has become of a bound publication and how to put it back. Both are NULL if it is as it was made, or gone.
CREATE OR REPLACE FUNCTION freshet_private.publication_drift(bound freshet_private.publications, OUT drift text, OUT remedy text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    relation CONSTANT oid := (SELECT s.relation FROM freshet_private.stream_tables s JOIN pg_class c ON c.oid = s.relation WHERE id = bound.id);
    ours     pg_publication;
BEGIN
    SELECT * INTO ours FROM pg_publication WHERE strpos(obj_description(oid, 'pg_publication'), bound.token) > 0
    ORDER BY pubname = bound.name DESC LIMIT 1;
    IF NOT FOUND THEN
        SELECT 'replaced', format('Rename or drop the publication that is now called %I.', pubname) INTO drift, remedy
        FROM pg_publication WHERE pubname = bound.name;
        RETURN;
    ELSIF ours.pubname <> bound.name THEN
        drift := 'renamed';
        remedy := format('RENAME TO %I', bound.name);
    ELSIF ours.pubowner <> bound.owner THEN
        drift := 'given to another role';
        remedy := format('OWNER TO %s', bound.owner);
    ELSIF ARRAY(SELECT prrelid FROM pg_publication_rel WHERE prpubid = ours.oid) <> array_remove(ARRAY[relation], NULL)
          OR EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = ours.oid) THEN
        drift := 'pointed at other tables';
        remedy := format('SET TABLE %s', freshet_internal.qualified(relation));
    END IF;
    remedy := format('Run ALTER PUBLICATION %I ', ours.pubname) || remedy || ', or drop the publication yourself.';
END $$;

-- Ends a binding, and returns the publication to drop, if any.
CREATE OR REPLACE FUNCTION freshet_private.unbind(target int) RETURNS name
LANGUAGE plpgsql AS $$
DECLARE
    bound   freshet_private.publications;
    changed record;
BEGIN
    DELETE FROM freshet_private.publications WHERE id = target RETURNING * INTO bound;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    changed := freshet_private.publication_drift(bound);
    IF changed.drift IS NOT NULL THEN
        RAISE 'publication "%" of stream table % has been %', bound.name, (SELECT relation FROM freshet_private.stream_tables WHERE id = target),
            changed.drift USING ERRCODE = 'object_not_in_prerequisite_state', HINT = changed.remedy;
    END IF;
    RETURN (SELECT pubname FROM pg_publication WHERE pubname = bound.name);
END $$;

-- After a plain DROP ... CASCADE nobody is left to refuse, so a publication that has changed simply stays.
CREATE OR REPLACE FUNCTION freshet_private.drop_orphaned_publication(target int) RETURNS void
LANGUAGE sql
RETURN freshet_internal.drop_publications(ARRAY(
    SELECT b.name FROM freshet_private.publications b JOIN pg_publication ON pubname = b.name
    WHERE id = target AND (freshet_private.publication_drift(b)).drift IS NULL AND pg_has_role(pubowner, 'USAGE')));

CREATE OR REPLACE FUNCTION freshet_private.bind_publication(target regclass, publication name, caller name) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stream CONSTANT freshet_private.stream_tables := freshet_private.lock_owned(target, false);
    token  CONSTANT text := gen_random_uuid();
BEGIN
    IF freshet_private.unbind(stream.id) IS NOT NULL THEN
        RAISE 'stream table % already has a publication', target USING ERRCODE = 'duplicate_object',
            HINT = 'freshet.stream_tables names it in downstream_publication_name.';
    END IF;
    INSERT INTO freshet_private.publications VALUES (stream.id, publication, quote_ident(caller)::regrole, token);
    RETURN token;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.unbind_publication(target regclass) RETURNS name[]
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stream CONSTANT freshet_private.stream_tables := freshet_private.lock_owned(target, false);
BEGIN
    IF NOT EXISTS (SELECT FROM freshet_private.publications WHERE id = stream.id) THEN
        RAISE 'stream table % has no publication', target USING ERRCODE = 'undefined_object',
            HINT = 'freshet.stream_table_to_publication creates one.';
    END IF;
    RETURN array_remove(ARRAY[freshet_private.unbind(stream.id)], NULL);
END $$;

CREATE OR REPLACE FUNCTION freshet_internal.bind_publication(target regclass, publication name) RETURNS text
BEGIN ATOMIC
    SELECT freshet_internal.check_owner(target);
    SELECT freshet_private.bind_publication(target, publication, current_user);
END;

CREATE OR REPLACE FUNCTION freshet_internal.unbind_publication(target regclass) RETURNS name[]
BEGIN ATOMIC
    SELECT freshet_internal.check_owner(target);
    SELECT freshet_private.unbind_publication(target);
END;

CREATE OR REPLACE FUNCTION freshet.stream_table_to_publication(name text) RETURNS pg_catalog.name
LANGUAGE plpgsql AS $$
DECLARE
    relation    CONSTANT regclass := freshet_internal.lookup(name);
    publication CONSTANT pg_catalog.name := (SELECT 'pgt_pub_' || relname FROM pg_class WHERE oid = relation);
BEGIN
    EXECUTE format('CREATE PUBLICATION %1$I FOR TABLE %2$s WITH (publish_via_partition_root); COMMENT ON PUBLICATION %1$I IS %3$L',
                   publication, relation, 'Bound to its stream table by ' || freshet_internal.bind_publication(relation, publication));
    RETURN publication;
END $$;

CREATE OR REPLACE FUNCTION freshet.drop_stream_table_publication(name text) RETURNS void
LANGUAGE plpgsql AS 'BEGIN PERFORM freshet_internal.drop_publications(freshet_internal.unbind_publication(freshet_internal.lookup(name))); END';
