-- A slot does not say which publications it serves, so every logical slot of the database but ours counts.
CREATE OR REPLACE VIEW freshet_private.subscribers AS
SELECT slot_name AS slot, lag_bytes, lag_bytes > subscriber_lag_limit AS lagging
FROM pg_replication_slots, freshet_private.leader,
     LATERAL (SELECT greatest(0, CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_lsn() END - confirmed_flush_lsn)::bigint) l (lag_bytes)
WHERE database = current_database() AND slot_name <> freshet_private.slot_name() AND NOT temporary
  AND EXISTS (SELECT FROM freshet_private.publications);

-- Its body is a string, since a dependency on the sequence would stop repair_sequences.
CREATE OR REPLACE FUNCTION freshet_private.capture_lag(OUT behind_bytes bigint, OUT retained_bytes bigint)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT greatest(0, pg_current_wal_insert_lsn() - greatest(confirmed_flush_lsn, '0/0'::pg_lsn + pg_sequence_last_value('freshet_private.captured')::numeric)),
           pg_current_wal_insert_lsn() - restart_lsn
    FROM pg_replication_slots WHERE slot_name = freshet_private.slot_name() AND NOT pg_is_in_recovery()
$$;

-- What is wrong. The object is NULL where anyone may know, and else a role must be able to read it or act as its owner.
CREATE OR REPLACE FUNCTION freshet_private.findings() RETURNS TABLE (check_name text, severity text, detail text, relation oid, owner oid)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT 'leader', 'error', 'no node is maintaining this database; start one, or restore the quorum', NULL::oid, NULL::oid
    WHERE (freshet_internal.leader_seen_at() > clock_timestamp() - interval '10s') IS NOT TRUE
    UNION ALL
    SELECT 'nodes', 'warning', format('node %s does not answer', node_id), NULL, NULL FROM freshet_private.nodes WHERE silent_since IS NOT NULL
    UNION ALL
    SELECT 'capture', 'warning', format('capture is %s behind, and its slot retains %s', pg_size_pretty(behind_bytes), pg_size_pretty(retained_bytes)), NULL, NULL
    FROM freshet_private.capture_lag() WHERE behind_bytes > 64 << 20
    UNION ALL
    SELECT 'stream tables', 'error', format('%s fails with SQLSTATE %s; see last_error in freshet.stream_tables', relation, last_sqlstate), relation, NULL
    FROM freshet_private.stream_tables JOIN freshet_private.progress USING (id) WHERE consecutive_errors > 0
    UNION ALL
    SELECT 'pipelines', 'error', format('%s fails with SQLSTATE %s; see last_error in freshet.pipelines', name, last_sqlstate), NULL, owner
    FROM freshet_private.pipelines WHERE consecutive_errors > 0
    UNION ALL
    SELECT 'publications', 'warning', format('%s has been %s. %s', name, drift, remedy), NULL, NULL
    FROM freshet_private.publications b, freshet_private.publication_drift(b) WHERE drift IS NOT NULL
    UNION ALL
    SELECT 'subscribers', 'warning', format('slot %s is %s behind; Postgres keeps that WAL until it catches up or is dropped', slot, pg_size_pretty(lag_bytes)), NULL, NULL
    FROM freshet_private.subscribers WHERE lagging;
END;

CREATE OR REPLACE VIEW freshet.health WITH (security_barrier) AS
SELECT check_name, coalesce(severity, 'ok') AS severity, detail
FROM unnest('{leader,nodes,capture,stream tables,pipelines,publications,subscribers}'::text[]) check_name
LEFT JOIN (SELECT * FROM freshet_private.findings()
           WHERE coalesce(has_table_privilege(relation, 'SELECT'), pg_has_role(owner, 'USAGE'), true)) visible USING (check_name);

GRANT SELECT ON freshet.health TO PUBLIC;
