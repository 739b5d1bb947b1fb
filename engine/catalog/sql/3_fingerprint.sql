-- Everything that can change a result or break capture without sending a row. Each read compares it
-- with what the build saw.
CREATE OR REPLACE FUNCTION freshet_private.fingerprint(stream freshet_private.stream_tables) RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    relations CONSTANT oid[] := stream.watched_relations;
    captured  CONSTANT oid[] := stream.captured_tables;
    columns   CONSTANT bigint[] := stream.watched_columns;
    seen      record;
    facts     text;
BEGIN
    -- Each scan of a catalog costs every read, so the rarer ones run only where they can find something.
    SELECT r.*,
        (SELECT sum(hashtextextended(concat_ws(',', attname, attgenerated,
                                               has_column_privilege(t.relowner, attrelid, attnum, 'SELECT')), attnum) >> 16)
         FROM pg_attribute
         WHERE attrelid = ANY (captured || t.oid) AND attnum > 0
           AND (attrelid = t.oid OR attgenerated <> '' OR freshet_private.column_key(attrelid, attnum) = ANY (columns))) AS attributes,
        (SELECT sum(oid::bigint) FROM pg_publication_rel
         WHERE prrelid = ANY (captured) AND prpubid = (SELECT oid FROM pg_publication WHERE pubname = 'freshet')) AS published
    INTO seen
    FROM pg_class t, LATERAL (
        SELECT sum(hashtextextended(concat_ws(',', oid, relnamespace::regnamespace, relname, relowner, relreplident, relpersistence,
                                              relispartition, relrowsecurity AND oid <> t.oid, relforcerowsecurity AND oid <> t.oid,
                                              relhassubclass AND oid <> ALL (stream.families),
                                              has_table_privilege(t.relowner, oid, 'TRIGGER')), 0) >> 16) AS classes,
               count(*) FILTER (WHERE relkind = 'v') > 1 AS derived,
               bool_or(relhastriggers AND oid = ANY (captured)) AS triggered
        FROM pg_class WHERE oid = ANY (relations)) r
    WHERE t.oid = stream.relation;
    facts := concat_ws(';', seen.classes, seen.attributes, seen.published);

    IF seen.derived THEN
        facts := concat_ws(';', facts,
            (SELECT sum(xmin::text::bigint) FROM pg_rewrite WHERE ev_class = ANY (relations[3:])
                AND has_table_privilege(freshet_private.owner_of(stream.relation), ev_class, 'SELECT')));
    END IF;
    IF seen.triggered THEN
        facts := concat_ws(';', facts, (
            SELECT sum(xmin::text::bigint) + (SELECT count(*) FROM pg_inherits WHERE inhrelid = ANY (captured))
            FROM pg_trigger WHERE tgrelid = ANY (captured) AND tgname ~ '^freshet_(capture|rows)_'));
    END IF;
    IF stream.watched_functions <> '{}' OR stream.watched_types <> '{}' THEN
        facts := concat_ws(';', facts,
            (SELECT sum(xmin::text::bigint) FROM pg_proc WHERE oid = ANY (stream.watched_functions)),
            (SELECT sum(xmin::text::bigint) FROM pg_enum WHERE enumtypid = ANY (stream.watched_types)),
            (SELECT sum(hashtextextended(concat_ws(',', attname, atttypid, atttypmod), attnum) >> 16)
             FROM pg_type t JOIN pg_attribute ON attrelid = typrelid AND attnum > 0 WHERE t.oid = ANY (stream.watched_types)));
    END IF;
    RETURN facts;
END $$;

CREATE OR REPLACE FUNCTION freshet_private.is_built(stream freshet_private.stream_tables) RETURNS boolean
LANGUAGE sql STABLE
RETURN stream.fingerprint IS NOT NULL AND stream.fingerprint = freshet_private.fingerprint(stream);

-- The tables that a query names, with the columns in use.
CREATE OR REPLACE FUNCTION freshet_private.tables_to_capture(view oid) RETURNS TABLE (relation oid, columns smallint[])
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT named, ARRAY(SELECT attnum FROM freshet_private.columns_under(view, named))
    FROM freshet_private.tables_under(view) named ORDER BY named;
END;

-- A stream table's row with the objects that its query depends on today.
CREATE OR REPLACE FUNCTION freshet_private.watching(stream freshet_private.stream_tables)
RETURNS freshet_private.stream_tables LANGUAGE plpgsql STABLE AS $$
DECLARE
    view CONSTANT oid := freshet_private.query_view(stream.id);
BEGIN
    stream.captured_tables := ARRAY(SELECT freshet_private.tables_under(view));
    -- The table and its own view come first.
    stream.watched_relations := ARRAY[stream.relation::oid, view]
        || ARRAY(SELECT relation FROM freshet_private.views_under(view) WHERE relation <> view)
        || stream.captured_tables;
    stream.families := ARRAY(SELECT relation::oid FROM freshet_private.sources WHERE relation = ANY (stream.captured_tables) AND is_family);
    stream.watched_columns := ARRAY(SELECT freshet_private.column_key(relation, unnest(columns))
                                    FROM freshet_private.tables_to_capture(view));
    stream.watched_functions := ARRAY(SELECT f FROM freshet_private.functions_under(view) f WHERE f >= 16384);
    stream.watched_types := ARRAY(SELECT type FROM freshet_private.types_under(view) WHERE kind IN ('e', 'c'));
    stream.fingerprint := freshet_private.fingerprint(stream);
    RETURN stream;
END $$;
