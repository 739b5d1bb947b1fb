-- It goes to whoever reaches the HTTP address, so it leaves out each message that could quote a row.
SELECT json_build_object(
    'name', current_database(),
    'capture', (SELECT to_json(c) FROM freshet_private.capture_lag() c WHERE behind_bytes IS NOT NULL),
    'nodes', ARRAY(SELECT to_json(n) FROM freshet.nodes n ORDER BY node_id),
    'findings', ARRAY(SELECT json_build_object('check_name', check_name, 'severity', severity, 'detail', detail) FROM freshet_private.findings()),
    'subscribers', ARRAY(SELECT to_json(s) FROM freshet_private.subscribers s ORDER BY slot),
    'pipelines', ARRAY(SELECT json_build_object('name', pipeline_name, 'kind', kind, 'schedule', schedule, 'position', position,
                                                'consecutive_errors', consecutive_errors) FROM freshet.pipelines ORDER BY pipeline_name),
    'stream_tables', ARRAY(
        SELECT json_build_object(
            'name', s.relation::text, 'status', v.status, 'schedule', s.schedule, 'definition', s.definition, 'pending_changes', v.pending_changes,
            'staleness_seconds', extract(epoch FROM v.staleness), 'consecutive_errors', v.consecutive_errors,
            'error', CASE WHEN p.last_error IS NULL THEN NULL WHEN last_sqlstate ~ '^(42|0A|2B|53|54|57)' THEN p.last_error
                          ELSE 'SQLSTATE ' || last_sqlstate || '; its owner finds the message in freshet.stream_tables' END,
            'reads', ARRAY(
                SELECT DISTINCT coalesce(upstream.relation::oid, named)::regclass::text
                FROM pg_rewrite r JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass
                LEFT JOIN freshet_private.stream_tables upstream ON upstream.query = d.refobjid,
                LATERAL (SELECT oid FROM pg_class WHERE oid = d.refobjid AND relkind <> 'v' UNION SELECT freshet_private.tables_under(d.refobjid)) n (named)
                WHERE r.ev_class = s.query AND d.refobjid <> s.query),
            'refreshes', ARRAY(SELECT json_build_object('started_at', started_at, 'duration_ms', duration_ms, 'changes', changes)
                               FROM (SELECT * FROM freshet_private.history h WHERE h.id = s.id AND error IS NULL ORDER BY started_at DESC LIMIT $1) recent
                               ORDER BY started_at))
        FROM freshet_private.stream_tables s
        JOIN freshet_private.progress p USING (id)
        JOIN pg_class c ON c.oid = s.relation
        JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN freshet.stream_tables v ON (v.schema, v.name) = (nspname, relname)
        ORDER BY s.relation::text))
