-- Starting and ending the capture of a table that some query names.

CREATE OR REPLACE FUNCTION freshet_private.expects_children(relation oid) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_class WHERE oid = relation AND (relkind = 'p' OR relhassubclass))
    OR freshet_private.hypertable_dimension(relation) IS NOT NULL;

-- mode is 'wal', 'trigger', or 'auto' on a server where WAL capture works. In WAL, decompressing a chunk looks like inserting.
CREATE OR REPLACE FUNCTION freshet_private.capture_for(target oid, mode text) RETURNS text
LANGUAGE sql STABLE
RETURN CASE WHEN mode <> 'trigger' AND freshet_private.wal_can_cover(target) AND freshet_private.hypertable_dimension(target) IS NULL
                 AND NOT EXISTS (SELECT FROM freshet_private.capture_choices c WHERE relation = target AND c.mode = 'trigger')
            THEN 'wal' ELSE 'trigger' END;

-- Changes whenever capture of a source's own rows may have had a gap.
CREATE OR REPLACE FUNCTION freshet_private.capture_seal(source freshet_private.sources) RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN concat_ws(';', freshet_private.column_layout(source.relation, source.columns),
        source.is_family OR freshet_private.expects_children(source.relation), freshet_private.hypertable_dimension(source.relation),
        source.capture = 'trigger' AND freshet_private.needs_row_triggers(source),
        (SELECT freshet_private.member_seal(m) FROM freshet_private.members m WHERE m.source = (capture_seal.source).id AND m.relation = (capture_seal.source).relation));
END $$;

-- The column of time by whose ranges a table or some of its partitions are divided.
CREATE OR REPLACE FUNCTION freshet_private.time_column(relation oid) RETURNS smallint
LANGUAGE sql STABLE
RETURN (SELECT min(attnum) FROM pg_attribute
        WHERE attrelid = relation AND atttypid IN ('timestamptz'::regtype, 'timestamp'::regtype, 'date'::regtype)
          AND (attname = freshet_private.hypertable_dimension(relation)
               OR attname IN (SELECT attname FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid AND attnum = partattrs[0]
                              WHERE partrelid IN (SELECT freshet_private.family(relation)) AND partstrat = 'r' AND partnatts = 1)));

CREATE OR REPLACE FUNCTION freshet_private.start_capture(relation regclass, capture text)
RETURNS freshet_private.sources LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    source freshet_private.sources;
BEGIN
    INSERT INTO freshet_private.sources (relation, capture, is_family, time_column)
    VALUES (relation, capture, freshet_private.expects_children(relation), freshet_private.time_column(relation))
    RETURNING * INTO source;

    -- origin is the member, for a child's rows.
    EXECUTE format('CREATE TABLE freshet_private.s%1$s_buffer (xid xid8 NOT NULL, w smallint NOT NULL, origin int) WITH (vacuum_truncate = false);
                    CREATE INDEX ON freshet_private.s%1$s_buffer (xid);
                    ALTER TABLE freshet_private.s%1$s_buffer REPLICA IDENTITY FULL', source.id);
    PERFORM freshet_private.close_relation(format('freshet_private.s%s_buffer', source.id)::regclass);
    IF capture = 'wal' THEN
        EXECUTE format('CREATE UNLOGGED SEQUENCE freshet_private.s%1$s_changed MINVALUE 0;
                        CREATE UNLOGGED SEQUENCE freshet_private.s%1$s_rows MINVALUE 0', source.id);
    END IF;
    PERFORM freshet_private.add_member(source, relation, capture, NULL);
    RETURN source;
END $$;

-- Ends the builds that read a source's buffer, and has it captured afresh or not at all.
CREATE OR REPLACE FUNCTION freshet_private.break_seal(target int) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
    SELECT freshet_private.discard_build(id) FROM freshet_private.consumers WHERE source = target;
    UPDATE freshet_private.sources SET seal = NULL WHERE id = target;
    SELECT pg_notify('freshet', '');
END;

-- Puts a source and its children back as they were.
CREATE OR REPLACE FUNCTION freshet_private.stop_capture(target int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM freshet_private.break_seal(target);
    PERFORM freshet_private.stop_member(id) FROM (SELECT id FROM freshet_private.members WHERE source = target ORDER BY id) m;
    PERFORM freshet_private.drop_objects(format('^s%s_', target));
    DELETE FROM freshet_private.sources WHERE id = target;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.set_columns(target freshet_private.sources, captured smallint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    target.columns := ARRAY(SELECT DISTINCT unnest(captured) ORDER BY 1);
    PERFORM freshet_private.define_trigger_function(m, target) FROM freshet_private.members m
    WHERE m.source = target.id AND capture = 'trigger' AND state <> 'leaving';
    UPDATE freshet_private.sources SET columns = target.columns, seal = freshet_private.capture_seal(target) WHERE id = target.id;
END $$;

-- Has a table's buffer hold these columns from now on, and returns its source.
CREATE OR REPLACE FUNCTION freshet_private.capture_table(target regclass, needed smallint[], mode text) RETURNS int
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    capture CONSTANT text := freshet_private.capture_for(target, mode);
    source  freshet_private.sources := (SELECT s FROM freshet_private.sources s WHERE relation = target);
    whole   CONSTANT boolean := source.seal = freshet_private.capture_seal(source) AND source.capture = capture;
    added   text;
BEGIN
    IF whole AND source.columns @> needed THEN
        RETURN source.id;
    ELSIF mode = 'wal' AND capture <> 'wal' AND target NOT IN (SELECT relation FROM freshet_private.capture_choices) THEN
        RAISE 'WAL capture cannot cover table %', target USING ERRCODE = 'feature_not_supported', HINT = 'Start Freshet with --capture auto.',
            DETAIL = 'It is a hypertable, has a generated column or a domain inside another type, or is published with a column list.';
    END IF;
    PERFORM freshet_private.check_can_act_as(freshet_private.owner_of(target));
    PERFORM freshet_private.lock_briefly(target, CASE WHEN whole THEN 'SHARE' ELSE 'ACCESS EXCLUSIVE' END);
    IF whole IS NOT TRUE THEN
        PERFORM freshet_private.stop_capture(source.id) WHERE source.id IS NOT NULL;
        source := freshet_private.start_capture(target, capture);
    END IF;
    SELECT string_agg(format('DROP IF EXISTS a%1$s, ADD a%1$s %2$s%3$s', attnum, format_type(base.type, base.modifier),
                             freshet_private.collate_clause(attcollation)), ', ')
    INTO added FROM pg_attribute, freshet_private.base_type(atttypid, atttypmod) base
    WHERE attrelid = target AND attnum = ANY (needed) AND attnum <> ALL (source.columns);
    IF added IS NOT NULL THEN
        EXECUTE format('ALTER TABLE freshet_private.s%s_buffer %s', source.id, added);
        UPDATE freshet_private.members m SET settled = false WHERE m.source = (SELECT id FROM freshet_private.sources WHERE relation = target);
    END IF;
    PERFORM freshet_private.set_columns(source, source.columns || needed);
    RETURN source.id;
END $$;

-- Ends the builds on sources that a node with this mode would capture in another way.
CREATE OR REPLACE FUNCTION freshet_private.adopt_mode(mode text) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
    SELECT freshet_private.discard_build(c.id) FROM freshet_private.consumers c JOIN freshet_private.sources s ON s.id = c.source
    WHERE s.capture <> freshet_private.capture_for(s.relation, mode);
END;

CREATE OR REPLACE FUNCTION freshet_private.choose_capture(target regclass, chosen text) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM freshet_private.capture_choices WHERE relation = target;
    IF (chosen IN ('auto', 'wal', 'trigger')) IS NOT TRUE THEN
        RAISE 'invalid capture mode "%"', chosen USING ERRCODE = 'invalid_parameter_value', HINT = 'Use ''auto'', ''wal'' or ''trigger''.';
    ELSIF chosen = 'wal' AND (current_setting('wal_level') <> 'logical' OR freshet_private.capture_for(target, chosen) <> 'wal') THEN
        RAISE 'WAL capture cannot cover table %', target USING ERRCODE = 'feature_not_supported',
            HINT = 'It needs wal_level = logical, and a table that is no hypertable and has no generated column.';
    END IF;
    INSERT INTO freshet_private.capture_choices SELECT target, chosen WHERE chosen = 'trigger';
    PERFORM freshet_private.break_seal(id) FROM freshet_private.sources
    WHERE relation = target AND capture <> freshet_private.capture_for(target, chosen);
END $$;

CREATE OR REPLACE FUNCTION freshet.set_capture(source regclass, mode text) RETURNS void
BEGIN ATOMIC
    SELECT freshet_internal.check_owner(source);
    SELECT freshet_private.choose_capture(source, lower(btrim(mode)));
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
-- It locks one table at a time, and returns true while there are more.
CREATE OR REPLACE FUNCTION freshet_private.release_source(target int) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    released CONSTANT freshet_private.sources := (SELECT s FROM freshet_private.sources s WHERE id = target);
    kept     CONSTANT smallint[] := freshet_private.columns_to_keep(released);
    child    CONSTANT int := (SELECT min(id) FROM freshet_private.members WHERE source = target AND is_child AND state <> 'leaving');
BEGIN
    IF kept IS NOT NULL THEN
        PERFORM freshet_private.lock_briefly(released.relation, 'ACCESS SHARE');
        PERFORM freshet_private.set_columns(released, kept) WHERE released.seal = freshet_private.capture_seal(released);
    ELSIF child IS NOT NULL THEN
        PERFORM freshet_private.break_seal(target), freshet_private.stop_member(child);
        RETURN true;
    ELSIF released.id IS NOT NULL THEN
        PERFORM freshet_private.stop_capture(target);
    END IF;
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.buffered_rows(source int) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    counted bigint;
BEGIN
    EXECUTE format('SELECT count(*) FROM freshet_private.s%s_buffer', source) INTO counted;
    RETURN counted;
EXCEPTION WHEN undefined_table THEN
    RETURN 0; -- released meanwhile
END $$;

CREATE OR REPLACE VIEW freshet.sources WITH (security_barrier) AS
SELECT relation AS source, capture, freshet_private.buffered_rows(id) AS buffered_rows, cardinality(children) AS partitions
FROM freshet_private.sources
WHERE has_table_privilege(relation, 'SELECT') AND NOT row_security_active(relation);

GRANT SELECT ON freshet.sources TO PUBLIC;
