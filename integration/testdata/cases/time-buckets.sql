-- Buckets that are read again by a range of their column, across a midnight that happens twice.

-- setup
SET timezone = 'America/Havana';
CREATE TABLE reading (at timestamptz, local timestamp, level int);
CREATE INDEX ON reading (at);
INSERT INTO reading SELECT t, t, extract(minute FROM t)::int + n
FROM generate_series(timestamptz '2026-10-30', '2026-11-03', '20 minutes') WITH ORDINALITY s (t, n);
INSERT INTO reading SELECT t, t, n FROM unnest('{infinity,-infinity,NULL}'::timestamptz[]) t, generate_series(1, 3) n;

-- query
SELECT date_trunc('hour', at) AS hour, min(level), sum(level::float8) FROM reading GROUP BY 1;

-- query
SELECT date_trunc('day', at) AS day, count(DISTINCT level) FROM reading GROUP BY 1;

-- query
SELECT at::date AS day, date_trunc('Month', local) AS month, max(level), min(at) FROM reading GROUP BY ROLLUP (1, 2);

-- step
UPDATE reading SET level = -level WHERE level % 2 = 1;

-- step
DELETE FROM reading WHERE level < 0;
