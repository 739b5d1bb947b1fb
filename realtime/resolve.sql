-- Resolves a name in the client's own session. It needs nothing of ours, since it may run in a database
-- where Freshet is not installed, and it returns no row unless the name is a stream table's.
SELECT c.oid,
       pg_catalog.format('%I.%I', n.nspname, c.relname),
       EXISTS (SELECT FROM pg_catalog.pg_type WHERE typname = c.relname AND oid <> c.reltype AND typrelid = 0),
       NOT EXISTS (SELECT FROM pg_catalog.pg_class WHERE relname = c.relname AND oid <> c.oid),
       pg_catalog.quote_ident(a.attname),
       CASE WHEN a.atttypid = ANY ('{pg_catalog.int2,pg_catalog.int4,pg_catalog.int8,pg_catalog.text,pg_catalog.varchar,pg_catalog.uuid}'::pg_catalog.regtype[]) THEN a.attname END,
       c.reltuples >= 20000
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
WHERE c.oid = pg_catalog.to_regclass($1)
  AND EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = c.oid AND tgname = 'freshet_guard')
ORDER BY a.attnum
