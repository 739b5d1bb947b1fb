-- Capturing one physical table into a source's buffer.
--
-- A buffer row is a change of weight +1 or -1, or a marker of weight 0: "this transaction changed the table in a way
-- that sent no rows". Markers that hold the ends of a span in the time column have that range recomputed, and any other the whole.

-- The names and types of some columns. It is declared immutable so that a trigger's plan holds the answer:
-- naming the table as a regclass constant has Postgres replan after each change to it.
CREATE OR REPLACE FUNCTION freshet_private.column_layout(relation regclass, columns smallint[]) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (SELECT coalesce(string_agg(concat_ws(' ',
                (pg_identify_object_as_address('pg_class'::regclass, relation, attnum)).object_names[3], atttypid, atttypmod),
                ',' ORDER BY position), '')
            FROM unnest(columns) WITH ORDINALITY wanted (attnum, position) JOIN pg_attribute USING (attnum) WHERE attrelid = relation);
END $$;

-- Statement triggers see neither writes through a parent nor only their own table's rows.
CREATE OR REPLACE FUNCTION freshet_private.needs_row_triggers(source freshet_private.sources) RETURNS boolean
LANGUAGE sql STABLE
RETURN source.is_family OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = source.relation);

-- Publishing these under REPLICA IDENTITY FULL would hide columns from us or make updates fail, or the rows are unsafe to parse.
CREATE OR REPLACE FUNCTION freshet_private.wal_can_cover(relation oid) RETURNS boolean
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND NOT attisdropped
                          AND (attgenerated <> '' OR freshet_private.input_runs_code(atttypid)))
       AND NOT EXISTS (SELECT FROM pg_publication_rel WHERE prattrs IS NOT NULL
                          AND (prrelid = relation OR prrelid IN (SELECT pg_partition_ancestors(relation))));
END $$;

-- A waiting lock queues the application behind it, so we give up quickly and try again later. The first
-- lock holds up no reader or writer, and waits long enough for autovacuum to yield.
CREATE OR REPLACE FUNCTION freshet_private.lock_briefly(relation regclass, mode text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF freshet_private.owner_of(relation) IS NOT NULL THEN
        SET LOCAL lock_timeout = '3s';
        EXECUTE format('LOCK ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', freshet_internal.qualified(relation));
        SET LOCAL lock_timeout = '50ms';
        EXECUTE format('LOCK ONLY %s IN %s MODE', freshet_internal.qualified(relation), mode);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.triggers_of(member freshet_private.members) RETURNS TABLE (name name, version bigint)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT tgname, xmin::text::bigint FROM pg_trigger
    WHERE tgrelid = member.relation AND (starts_with(tgname, format('freshet_capture_%s_', member.source))
                                         OR starts_with(tgname, format('freshet_rows_%s_', member.source)) AND NOT member.is_child);
END;

-- Changes whenever capture of a member may have had a gap, or a child has been attached anew.
CREATE OR REPLACE FUNCTION freshet_private.member_seal(member freshet_private.members) RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN concat_ws(';', member.relation::oid, (SELECT relpersistence FROM pg_class WHERE oid = member.relation),
        (SELECT sum(xmin::text::bigint) FROM pg_inherits
         WHERE member.is_child AND inhrelid = ANY (member.relation::oid || ARRAY(SELECT pg_partition_ancestors(member.relation)::oid))),
        CASE member.capture
        WHEN 'wal' THEN concat_ws(';', freshet_private.wal_can_cover(member.relation),
            (SELECT relreplident FROM pg_class WHERE oid = member.relation),
            (SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
             WHERE r.prrelid = member.relation AND p.pubname = 'freshet'))
        ELSE (SELECT sum(version) FROM freshet_private.triggers_of(member))::text
        END);
END $$;

-- The values that a member's markers have in the time column, in a form that each type of time reads.
CREATE OR REPLACE FUNCTION freshet_private.marker_times(member freshet_private.members, source freshet_private.sources) RETURNS text[]
LANGUAGE sql STABLE SET TimeZone = 'UTC' SET DateStyle = 'ISO'
RETURN CASE WHEN source.time_column = ANY (source.columns) AND member.span IS NOT NULL
            THEN ARRAY[lower(member.span)::text, upper(member.span)::text] END;

-- The statement that marks the present transaction as having changed a member's rows.
CREATE OR REPLACE FUNCTION freshet_private.marking(member freshet_private.members, source freshet_private.sources) RETURNS text
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT format('INSERT INTO freshet_private.s%s_buffer (xid, w, origin%s) VALUES %s', source.id,
                  ', a' || min(source.time_column) FILTER (WHERE moment IS NOT NULL)::text,
                  string_agg(format('(pg_current_xact_id(), 0, %L%s)', CASE WHEN member.is_child THEN member.id END, ', ' || quote_literal(moment)), ', '))
    FROM unnest(coalesce(freshet_private.marker_times(member, source), '{NULL}')) moment;
END;

CREATE OR REPLACE FUNCTION freshet_private.define_trigger_function(member freshet_private.members, source freshet_private.sources)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    origin      CONSTANT text := quote_nullable(CASE WHEN member.is_child THEN member.id END) || '::int';
    insert_into text;
    new_values  text;
    old_values  text;
    own_columns smallint[];
BEGIN
    SELECT format('INSERT INTO freshet_private.s%s_buffer (xid, w, origin%s)', source.id, string_agg(', a' || a.attnum, '')),
           format('SELECT pg_current_xact_id(), 1, %s%s', origin, string_agg(format(', new.%I', a.attname), '')),
           format('SELECT pg_current_xact_id(), -1, %s%s', origin, string_agg(format(', old.%I', a.attname), '')),
           coalesce(array_agg(own.attnum ORDER BY a.attnum), '{}')
    INTO insert_into, new_values, old_values, own_columns
    FROM pg_attribute a LEFT JOIN pg_attribute own ON own.attrelid = member.relation AND own.attname = a.attname
    WHERE a.attrelid = source.relation AND a.attnum = ANY (source.columns);
    IF NOT freshet_private.needs_row_triggers(source) THEN
        new_values := new_values || ' FROM new_rows new';
        old_values := old_values || ' FROM old_rows old';
    END IF;

    -- A write must never fail here, hence the layout check.
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION freshet_private.s%s_m%s_capture() RETURNS trigger LANGUAGE plpgsql
         SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %L', source.id, member.id, format($body$
        #variable_conflict use_column
        BEGIN
            IF TG_OP = 'TRUNCATE' OR TG_NARGS > 0 OR freshet_private.column_layout(%2$L::regclass, %3$L) <> %4$L THEN
                %1$s;
            ELSIF TG_OP = 'INSERT' THEN
                %5$s %6$s;
            ELSIF TG_OP = 'UPDATE' THEN
                %5$s %7$s UNION ALL %6$s;
            ELSE
                %5$s %7$s;
            END IF;
            RETURN NULL;
        END $body$, freshet_private.marking(member, source), member.relation::oid, own_columns,
        freshet_private.column_layout(source.relation, source.columns), insert_into, new_values, old_values));
END $$;

CREATE OR REPLACE FUNCTION freshet_private.add_triggers(member freshet_private.members, source freshet_private.sources)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    event       text;
    transitions text;
BEGIN
    PERFORM freshet_private.define_trigger_function(member, source);
    FOR event, transitions IN VALUES ('insert', 'NEW TABLE new_rows'), ('delete', 'OLD TABLE old_rows'),
                                     ('update', 'OLD TABLE old_rows NEW TABLE new_rows'), ('truncate', NULL)
    LOOP
        EXECUTE format('CREATE TRIGGER %1$I AFTER %2$s ON %3$s %4$s EXECUTE FUNCTION freshet_private.s%5$s_m%6$s_capture()',
                       format('freshet_capture_%s_%s', source.id, event), event, member.relation,
                       CASE WHEN transitions IS NULL THEN ''
                            WHEN freshet_private.needs_row_triggers(source) THEN 'FOR EACH ROW'
                            ELSE 'REFERENCING ' || transitions END,
                       source.id, member.id);
        IF freshet_private.hypertable_dimension(source.relation) IS NULL THEN
            EXECUTE format('ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER freshet_capture_%s_%s', member.relation, source.id, event);
        END IF;
    END LOOP;
END $$;

-- A hypertable's rows are captured on its chunks. The first two triggers never fire: TimescaleDB writes and deletes compressed
-- batches whole unless it finds them. The third leaves a marker under session_replication_role = replica, for which a chunk's cannot be enabled.
CREATE OR REPLACE FUNCTION freshet_private.guard_hypertable(member freshet_private.members, source freshet_private.sources)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    prefix CONSTANT text := format('freshet_rows_%s', source.id);
BEGIN
    PERFORM freshet_private.define_trigger_function(member, source);
    EXECUTE format('CREATE TRIGGER %1$s_insert AFTER INSERT ON %2$s %3$s; CREATE TRIGGER %1$s_delete AFTER DELETE ON %2$s %3$s',
                   prefix, member.relation, 'FOR EACH ROW WHEN (false) EXECUTE FUNCTION suppress_redundant_updates_trigger()');
    BEGIN
        EXECUTE format('CREATE TRIGGER %1$s_replica AFTER INSERT OR UPDATE OR DELETE ON %2$s EXECUTE FUNCTION freshet_private.s%3$s_m%4$s_capture(marker);
                        ALTER TABLE %2$s ENABLE REPLICA TRIGGER %1$s_replica', prefix, member.relation, source.id, member.id);
    EXCEPTION WHEN feature_not_supported THEN
        NULL; -- it holds a continuous aggregate, which only TimescaleDB writes
    END;
END $$;

-- Starts capturing a table for a source. The caller has locked out its writers.
CREATE OR REPLACE FUNCTION freshet_private.add_member(source freshet_private.sources, target regclass, capture text, span tstzrange)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    class  CONSTANT pg_class := (SELECT c FROM pg_class c WHERE oid = target);
    member freshet_private.members;
BEGIN
    INSERT INTO freshet_private.members (source, relation, is_child, state, capture, settled, since, span, original_identity)
    VALUES (source.id, target, target <> source.relation, CASE target WHEN source.relation THEN 'joined' ELSE 'joining' END,
            capture, capture = 'trigger', pg_current_wal_insert_lsn(), span,
            CASE WHEN capture = 'wal' AND class.relkind = 'r' THEN CASE class.relreplident
                WHEN 'd' THEN 'DEFAULT' WHEN 'n' THEN 'NOTHING'
                WHEN 'i' THEN (SELECT format('USING INDEX %I', i.relname) FROM pg_index JOIN pg_class i ON i.oid = indexrelid
                               WHERE indrelid = target AND indisreplident)
                ELSE (SELECT min(original_identity) FROM freshet_private.members WHERE relation = target) END END)
    RETURNING * INTO member;

    IF class.relkind = 'p' THEN
        NULL; -- it holds no rows
    ELSIF NOT member.is_child AND freshet_private.hypertable_dimension(target) IS NOT NULL THEN
        PERFORM freshet_private.guard_hypertable(member, source);
    ELSIF capture = 'trigger' THEN
        PERFORM freshet_private.add_triggers(member, source);
    ELSE
        EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY FULL', target);
        IF NOT freshet_private.is_published(target) THEN
            EXECUTE format('ALTER PUBLICATION freshet ADD TABLE ONLY %s', target);
        END IF;
    END IF;
    UPDATE freshet_private.members SET seal = freshet_private.member_seal(member) WHERE id = member.id;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.settle_member(target int) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
    SELECT freshet_private.lock_briefly(relation, 'SHARE') FROM freshet_private.members WHERE id = target;
    UPDATE freshet_private.members SET settled = true WHERE id = target;
END;

CREATE OR REPLACE FUNCTION freshet_private.is_published(relation oid) RETURNS boolean
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid WHERE r.prrelid = relation AND p.pubname = 'freshet');

-- Takes a table out of the publication, and gives it back its replica identity unless its updates now need ours.
CREATE OR REPLACE FUNCTION freshet_private.unpublish(member freshet_private.members) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF freshet_private.is_published(member.relation) THEN
        EXECUTE format('ALTER PUBLICATION freshet DROP TABLE ONLY %s', member.relation);
    END IF;
    IF member.original_identity IS NULL OR NOT EXISTS (SELECT FROM pg_class WHERE oid = member.relation AND relreplident = 'f')
       OR (member.original_identity = 'NOTHING'
           OR member.original_identity = 'DEFAULT' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = member.relation AND indisprimary))
          AND EXISTS (SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
                      WHERE (pubupdate OR pubdelete)
                        AND (t.relid = member.relation OR t.relid IN (SELECT pg_partition_ancestors(member.relation)))) THEN
        RETURN;
    END IF;
    BEGIN
        EXECUTE format('ALTER TABLE ONLY %s REPLICA IDENTITY %s', member.relation, member.original_identity);
    EXCEPTION WHEN undefined_object THEN
        NULL; -- its index is gone, and FULL keeps updates working
    END;
END $$;

-- Puts a table back as it was, but for what other sources still need of it.
CREATE OR REPLACE FUNCTION freshet_private.stop_member(target int) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    member  freshet_private.members;
    trigger name;
BEGIN
    UPDATE freshet_private.members SET state = 'leaving' WHERE id = target AND state <> 'leaving' RETURNING * INTO member;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    PERFORM freshet_private.lock_briefly(member.relation, 'ACCESS EXCLUSIVE');
    FOR trigger IN SELECT name FROM freshet_private.triggers_of(member) LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', trigger, member.relation);
    END LOOP;
    EXECUTE format('DROP FUNCTION IF EXISTS freshet_private.s%s_m%s_capture()', member.source, member.id);
    PERFORM freshet_private.unpublish(member)
    WHERE member.capture = 'wal' AND NOT EXISTS (
        SELECT FROM freshet_private.members WHERE relation = member.relation AND capture = 'wal' AND state <> 'leaving');
END $$;
