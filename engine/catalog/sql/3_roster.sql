-- A source is in step on a snapshot if its buffer accounts for exactly the children that the snapshot sees.
-- Only then can a read use the buffer, or a refresh take the snapshot as a frontier.

CREATE OR REPLACE FUNCTION freshet_private.roster_of(source freshet_private.sources) RETURNS text
LANGUAGE plpgsql STABLE SET plan_cache_mode = force_generic_plan SET enable_seqscan = off AS $$
BEGIN
    RETURN (SELECT concat_ws(';', count(*) FILTER (WHERE relreplident = 'f'), count(*) FILTER (WHERE relpersistence = 'p'),
                (SELECT count(*) || ':' || sum(xmin::text::bigint) FROM pg_inherits WHERE inhparent = ANY (source.parents)),
                (SELECT sum(oid::bigint) FROM pg_publication_rel WHERE prrelid = ANY (source.children) AND source.capture = 'wal'),
                (SELECT sum(xmin::text::bigint) FROM pg_trigger
                 WHERE tgrelid = ANY (array_agg(c.oid) FILTER (WHERE relhastriggers)) AND starts_with(tgname, 'freshet_capture')))
            FROM pg_class c WHERE oid = ANY (source.children));
END $$;

CREATE OR REPLACE FUNCTION freshet_private.is_in_step(source freshet_private.sources) RETURNS boolean
LANGUAGE sql STABLE
RETURN NOT source.is_family OR source.roster IS NOT NULL AND source.roster = freshet_private.roster_of(source);

-- The rosters of a stream table's sources, or NULL if one is out of step.
CREATE OR REPLACE FUNCTION freshet_private.rosters(families oid[]) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF families = '{}' THEN
        RETURN '';
    END IF;
    RETURN (SELECT string_agg(roster, ' ' ORDER BY id) FROM freshet_private.sources s
            WHERE relation = ANY (families) HAVING bool_and(freshet_private.is_in_step(s)));
END $$;

-- Every table that holds rows of a stream table's sources.
CREATE OR REPLACE FUNCTION freshet_private.source_tables(stream freshet_private.stream_tables) RETURNS oid[]
LANGUAGE sql STABLE
RETURN stream.captured_tables || ARRAY(SELECT unnest(children) FROM freshet_private.sources WHERE relation = ANY (stream.families));
