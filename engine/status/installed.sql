-- The doctor's checks of a database that has Freshet's schemas.
SELECT check_name, 'warning', detail, '' FROM freshet_private.findings()
UNION ALL
SELECT 'indexes', 'warning', format('a change to a source of %s has to scan', relation), line ->> 'maintenance'
FROM freshet_private.stream_tables, jsonb_array_elements(plan) line
WHERE line ->> 'part' = 'missing index' AND NOT EXISTS (
    SELECT FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
    WHERE indrelid = ANY (captured_tables) AND indisvalid AND indpred IS NULL
      AND starts_with(line ->> 'maintenance', format('CREATE INDEX ON %s (', indrelid::regclass))
      AND attname = ANY (parse_ident(replace(substring(line ->> 'maintenance', '\((.*)\);$'), ', ', '.'))))
