-- A 'calculated' table is refreshed as often as its most demanding dependent, and each second without one.
SELECT s.id, s.relation::oid, s.relation::text, s.schedule,
       CASE WHEN s.schedule <> 'calculated' THEN freshet_private.schedule_interval(s.schedule)
            ELSE coalesce((SELECT min(freshet_private.schedule_interval(d.schedule)) FROM freshet_private.stream_tables d
                           WHERE d.relation = ANY (freshet_private.dependents(s.id))), '1s') END,
       s.settings ->> 'timezone', NOT s.materialized_only, p.frontier IS NOT NULL,
       s.clocked OR NOT s.tracked OR s.start_offset IS NOT NULL, coalesce(p.data_timestamp, now())
FROM freshet_private.stream_tables s JOIN freshet_private.progress p USING (id)
WHERE NOT s.suspended
