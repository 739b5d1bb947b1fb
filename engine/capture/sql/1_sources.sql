-- A buffer row is a change of weight +1 or -1, or a marker of weight 0: "this transaction changed the
-- table in a way that sent no rows". A pending marker makes its consumers recompute.

-- The names and types of some columns. It is declared immutable so that a trigger's plan holds the answer:
-- naming the table as a regclass constant has Postgres replan after each change to it.
CREATE OR REPLACE FUNCTION freshet_private.column_layout(relation regclass, columns smallint[]) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (SELECT coalesce(string_agg(concat_ws(' ',
                (pg_identify_object_as_address('pg_class'::regclass, relation, attnum)).object_names[3], atttypid, atttypmod),
                ',' ORDER BY attnum), '')
            FROM pg_attribute WHERE attrelid = relation AND attnum = ANY (columns));
END $$;

CREATE OR REPLACE FUNCTION freshet_private.has_relatives(relation oid) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_inherits WHERE relation IN (inhrelid, inhparent));

-- Publishing these under REPLICA IDENTITY FULL would hide columns from us or make updates fail, or the rows are unsafe to parse.
CREATE OR REPLACE FUNCTION freshet_private.wal_can_cover(relation oid) RETURNS boolean
LANGUAGE sql STABLE
RETURN NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND NOT attisdropped
                      AND (attgenerated <> '' OR freshet_private.input_runs_code(atttypid)))
   AND NOT EXISTS (SELECT FROM pg_publication_rel WHERE prattrs IS NOT NULL
                      AND (prrelid = relation OR prrelid IN (SELECT pg_partition_ancestors(relation))));

-- mode is 'wal', 'trigger', or 'auto' on a server where WAL capture works.
CREATE OR REPLACE FUNCTION freshet_private.capture_for(relation oid, mode text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN mode <> 'trigger' AND freshet_private.wal_can_cover(relation) THEN 'wal' ELSE 'trigger' END;

-- A waiting lock queues the application behind it, so we give up quickly and try again later. The first
-- lock holds up no reader or writer, and waits long enough for autovacuum to yield.
CREATE OR REPLACE FUNCTION freshet_private.lock_briefly(relation regclass, mode text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL lock_timeout = '3s';
    EXECUTE format('LOCK ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', freshet_internal.qualified(relation));
    SET LOCAL lock_timeout = '50ms';
    EXECUTE format('LOCK ONLY %s IN %s MODE', freshet_internal.qualified(relation), mode);
END $$;

-- Changes whenever capture of a source may have had a gap.
CREATE OR REPLACE FUNCTION freshet_private.capture_seal(source freshet_private.sources) RETURNS text
LANGUAGE sql STABLE
RETURN concat_ws(';', source.relation::oid, freshet_private.column_layout(source.relation, source.columns),
    CASE source.capture
    WHEN 'wal' THEN concat_ws(';', freshet_private.wal_can_cover(source.relation),
        (SELECT relreplident FROM pg_class WHERE oid = source.relation),
        (SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
         WHERE r.prrelid = source.relation AND p.pubname = 'freshet'))
    ELSE concat_ws(';', freshet_private.has_relatives(source.relation),
        (SELECT sum(xmin::text::bigint) FROM pg_trigger WHERE tgrelid = source.relation AND tgname LIKE 'freshet\_capture%'))
    END);

CREATE OR REPLACE FUNCTION freshet_private.define_trigger_function(source freshet_private.sources) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    insert_into text;
    new_values  text;
    old_values  text;
BEGIN
    SELECT format('INSERT INTO freshet_private.s%s_buffer (xid, w%s)', source.id, string_agg(', a' || attnum, '')),
           'SELECT pg_current_xact_id(), 1' || coalesce(string_agg(format(', new.%I', attname), ''), ''),
           'SELECT pg_current_xact_id(), -1' || coalesce(string_agg(format(', old.%I', attname), ''), '')
    INTO insert_into, new_values, old_values
    FROM pg_attribute WHERE attrelid = source.relation AND attnum = ANY (source.columns);

    -- Statement triggers see neither writes through a parent nor only their own table's rows, so a table
    -- with relatives gets row triggers. A write must never fail here, hence the layout check.
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION freshet_private.s%s_capture() RETURNS trigger LANGUAGE plpgsql
         SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %L', source.id, format($body$
        #variable_conflict use_column
        BEGIN
            IF TG_OP = 'TRUNCATE' OR freshet_private.column_layout(%2$L::regclass, %3$L) <> %4$L THEN
                INSERT INTO freshet_private.s%1$s_buffer (xid, w) VALUES (pg_current_xact_id(), 0);
            ELSIF TG_OP = 'INSERT' THEN
                %5$s %6$s;
            ELSIF TG_OP = 'UPDATE' THEN
                %5$s %7$s UNION ALL %6$s;
            ELSE
                %5$s %7$s;
            END IF;
            RETURN NULL;
        END $body$, source.id, source.relation::oid, source.columns,
        freshet_private.column_layout(source.relation, source.columns), insert_into,
        new_values || CASE WHEN NOT freshet_private.has_relatives(source.relation) THEN ' FROM new_rows new' ELSE '' END,
        old_values || CASE WHEN NOT freshet_private.has_relatives(source.relation) THEN ' FROM old_rows old' ELSE '' END));
END $$;

CREATE OR REPLACE FUNCTION freshet_private.start_capture(relation regclass, capture text)
RETURNS freshet_private.sources LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source      freshet_private.sources;
    event       text;
    transitions text;
BEGIN
    INSERT INTO freshet_private.sources (relation, capture, original_identity)
    SELECT relation, capture, CASE WHEN capture = 'wal' THEN CASE relreplident
               WHEN 'd' THEN 'DEFAULT' WHEN 'n' THEN 'NOTHING'
               WHEN 'i' THEN (SELECT format('USING INDEX %I', i.relname) FROM pg_index JOIN pg_class i ON i.oid = indexrelid
                              WHERE indrelid = relation AND indisreplident) END END
    FROM pg_class WHERE oid = relation
    RETURNING * INTO source;

    EXECUTE format('CREATE TABLE freshet_private.s%1$s_buffer (xid xid8 NOT NULL, w smallint NOT NULL) WITH (vacuum_truncate = false);
                    CREATE INDEX ON freshet_private.s%1$s_buffer (xid);
                    ALTER TABLE freshet_private.s%1$s_buffer REPLICA IDENTITY FULL', source.id);
    PERFORM freshet_private.close_relation(format('freshet_private.s%s_buffer', source.id)::regclass);

    IF capture = 'wal' THEN
        EXECUTE format('CREATE UNLOGGED SEQUENCE freshet_private.s%1$s_changed MINVALUE 0;
                        CREATE UNLOGGED SEQUENCE freshet_private.s%1$s_rows MINVALUE 0', source.id);
        EXECUTE format('ALTER TABLE ONLY %1$s REPLICA IDENTITY FULL; ALTER PUBLICATION freshet ADD TABLE ONLY %1$s', relation);
        RETURN source;
    END IF;
    PERFORM freshet_private.define_trigger_function(source);
    FOR event, transitions IN VALUES ('insert', 'NEW TABLE new_rows'), ('delete', 'OLD TABLE old_rows'),
                                     ('update', 'OLD TABLE old_rows NEW TABLE new_rows'), ('truncate', NULL)
    LOOP
        EXECUTE format('CREATE TRIGGER freshet_capture_%1$s AFTER %1$s ON %2$s %3$s EXECUTE FUNCTION freshet_private.s%4$s_capture();
                        ALTER TABLE ONLY %2$s ENABLE ALWAYS TRIGGER freshet_capture_%1$s',
                       event, relation,
                       CASE WHEN transitions IS NULL THEN ''
                            WHEN freshet_private.has_relatives(relation) THEN 'FOR EACH ROW'
                            ELSE 'REFERENCING ' || transitions END,
                       source.id);
    END LOOP;
    RETURN source;
END $$;

-- Takes a source out of the publication, and gives it back its replica identity unless its updates now need ours.
CREATE OR REPLACE FUNCTION freshet_private.unpublish(source freshet_private.sources) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
               WHERE r.prrelid = source.relation AND p.pubname = 'freshet') THEN
        EXECUTE format('ALTER PUBLICATION freshet DROP TABLE ONLY %s', source.relation);
    END IF;
    IF source.original_identity IS NULL OR NOT EXISTS (SELECT FROM pg_class WHERE oid = source.relation AND relreplident = 'f')
       OR (source.original_identity = 'NOTHING'
           OR source.original_identity = 'DEFAULT' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = source.relation AND indisprimary))
          AND EXISTS (SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
                      WHERE (pubupdate OR pubdelete)
                        AND (t.relid = source.relation OR t.relid IN (SELECT pg_partition_ancestors(source.relation)))) THEN
        RETURN;
    END IF;
    BEGIN
        EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY %s', source.relation, source.original_identity);
    EXCEPTION WHEN undefined_object THEN
        NULL; -- its index is gone, and FULL keeps updates working
    END;
END $$;

-- Puts a source back as it was, and ends the builds that read its buffer.
CREATE OR REPLACE FUNCTION freshet_private.stop_capture(source freshet_private.sources) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trigger name;
BEGIN
    PERFORM freshet_private.discard_build(id) FROM freshet_private.consumers c WHERE c.source = (stop_capture.source).id;
    FOR trigger IN SELECT tgname FROM pg_trigger WHERE tgrelid = source.relation AND tgname LIKE 'freshet\_capture%' LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', trigger, source.relation);
    END LOOP;
    PERFORM freshet_private.unpublish(source), freshet_private.drop_objects(format('^s%s_', source.id));
    DELETE FROM freshet_private.sources WHERE id = source.id;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.set_columns(source freshet_private.sources, captured smallint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    source.columns := ARRAY(SELECT DISTINCT unnest(captured) ORDER BY 1);
    PERFORM freshet_private.define_trigger_function(source) WHERE source.capture = 'trigger';
    UPDATE freshet_private.sources SET columns = source.columns, seal = freshet_private.capture_seal(source) WHERE id = source.id;
END $$;

-- Has a table's buffer hold these columns from now on.
CREATE OR REPLACE FUNCTION freshet_private.capture_table(target regclass, needed smallint[], mode text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    capture CONSTANT text := freshet_private.capture_for(target, mode);
    source  freshet_private.sources := (SELECT s FROM freshet_private.sources s WHERE relation = target);
    whole   CONSTANT boolean := source.seal = freshet_private.capture_seal(source) AND source.capture = capture;
    added   text;
BEGIN
    IF whole AND source.columns @> needed THEN
        RETURN;
    ELSIF mode = 'wal' AND capture <> 'wal' THEN
        RAISE 'WAL capture cannot cover table %', target USING ERRCODE = 'feature_not_supported',
            DETAIL = 'It has a generated column or a domain inside another type, or is published with a column list.', HINT = 'Start Freshet with --capture auto.';
    ELSIF NOT pg_has_role(freshet_private.owner_of(target), 'USAGE') THEN
        RAISE 'Freshet''s service role cannot capture table %', target USING ERRCODE = 'insufficient_privilege',
            HINT = format('Run: GRANT %s TO %I;', freshet_private.owner_of(target), current_user);
    END IF;

    PERFORM freshet_private.lock_briefly(target, CASE WHEN whole THEN 'SHARE' ELSE 'ACCESS EXCLUSIVE' END);
    IF whole IS NOT TRUE THEN
        PERFORM freshet_private.stop_capture(source) WHERE source.id IS NOT NULL;
        source := freshet_private.start_capture(target, capture);
    END IF;
    SELECT string_agg(format('DROP IF EXISTS a%1$s, ADD a%1$s %2$s%3$s', attnum, format_type(base.type, base.modifier),
                             freshet_private.collate_clause(attcollation)), ', ')
    INTO added FROM pg_attribute, freshet_private.base_type(atttypid, atttypmod) base
    WHERE attrelid = target AND attnum = ANY (needed) AND attnum <> ALL (source.columns);
    IF added IS NOT NULL THEN
        EXECUTE format('ALTER TABLE freshet_private.s%s_buffer %s', source.id, added);
    END IF;
    PERFORM freshet_private.set_columns(source, source.columns || needed);
END $$;

-- Ends the builds on sources that a node with this mode would capture in another way.
CREATE OR REPLACE FUNCTION freshet_private.adopt_mode(mode text) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
    SELECT freshet_private.discard_build(c.id) FROM freshet_private.consumers c JOIN freshet_private.sources s ON s.id = c.source
    WHERE s.capture <> freshet_private.capture_for(s.relation, mode);
END;

-- The captured columns that some consumer reads, or NULL if the source has none or its capture is no longer whole.
CREATE OR REPLACE FUNCTION freshet_private.columns_to_keep(captured freshet_private.sources) RETURNS smallint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(array_agg(DISTINCT attnum ORDER BY attnum) FILTER (WHERE attnum IS NOT NULL), '{}')
            FROM freshet_private.consumers c JOIN freshet_private.stream_tables s USING (id)
            LEFT JOIN unnest(captured.columns) attnum ON freshet_private.column_key(captured.relation, attnum) = ANY (s.watched_columns)
            WHERE c.source = captured.id
            HAVING count(*) > 0 AND captured.seal = freshet_private.capture_seal(captured));
END $$;

CREATE OR REPLACE FUNCTION freshet_private.sources_to_release() RETURNS int[]
LANGUAGE sql STABLE
RETURN ARRAY(SELECT id FROM freshet_private.sources s WHERE columns IS DISTINCT FROM freshet_private.columns_to_keep(s));

-- Stops capturing what nothing reads, so that the application may change it freely, and what cannot be captured in this way any more.
CREATE OR REPLACE FUNCTION freshet_private.release_source(target int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source CONSTANT freshet_private.sources := (SELECT s FROM freshet_private.sources s WHERE id = target);
    kept   CONSTANT smallint[] := freshet_private.columns_to_keep(source);
BEGIN
    IF kept IS NOT NULL THEN
        PERFORM freshet_private.lock_briefly(source.relation, 'ACCESS SHARE');
        PERFORM freshet_private.set_columns(source, kept) WHERE source.seal = freshet_private.capture_seal(source);
    ELSIF source.id IS NOT NULL THEN
        PERFORM freshet_private.lock_briefly(source.relation, 'ACCESS EXCLUSIVE') FROM pg_class WHERE oid = source.relation;
        PERFORM freshet_private.stop_capture(source), pg_notify('freshet', '');
    END IF;
END $$;
