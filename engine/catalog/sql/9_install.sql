-- Sets the rights that the service role's default privileges may have widened or narrowed.
CREATE OR REPLACE FUNCTION freshet_private.finish_install(new_format int, digest text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    command text;
    stream  freshet_private.stream_tables;
BEGIN
    PERFORM freshet_private.close_relation(oid) FROM pg_class
    WHERE relnamespace = 'freshet_private'::regnamespace AND relkind IN ('r', 'S');
    FOR command IN
        SELECT format('REVOKE %s ON SCHEMA %I FROM %s', privilege_type, nspname,
                      CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM pg_namespace, aclexplode(nspacl)
        WHERE nspname IN ('freshet', 'freshet_internal', 'freshet_private', 'stream table') AND grantee <> nspowner
          AND (nspname = 'freshet_private' OR privilege_type = 'CREATE')
        UNION ALL
        SELECT format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', oid::regprocedure) FROM pg_proc
        WHERE pronamespace IN ('freshet'::regnamespace, 'freshet_internal'::regnamespace, 'freshet_private'::regnamespace)
          AND proname !~ '^[pst]\d+_' AND proacl IS NOT NULL
    LOOP
        EXECUTE command;
    END LOOP;
    -- Each stream table's way of being read follows the release. Its compiled program stays until the next build.
    FOR stream IN
        SELECT * FROM freshet_private.stream_tables
        WHERE freshet_private.query_view(id) IS NOT NULL AND pg_has_role(freshet_private.owner_of(relation), 'USAGE')
    LOOP
        PERFORM freshet_private.define_pending(stream);
    END LOOP;
    UPDATE freshet_private.installation SET format = new_format, code_digest = digest;
END $$;
