-- A recompute counts over SELECT DISTINCT where it can. These stand on both sides of that rule.
-- setup
CREATE TABLE visits (site text, day int, visitor numeric);
INSERT INTO visits VALUES ('a', 1, 1), ('a', 1, 1.0), ('a', 2, 2), ('b', 1, NULL), (NULL, 1, 3), (NULL, NULL, 3);
-- query
SELECT count(DISTINCT visitor) AS visitors, site FROM visits GROUP BY site, day % 2 ORDER BY 1
-- query
SELECT count(DISTINCT visitor) FROM visits WHERE day > 5
-- query
WITH v AS (TABLE visits) SELECT 1 AS one, day, count(DISTINCT (site, visitor)) FROM v GROUP BY 1, 2
-- query
SELECT site, count(DISTINCT visits) FROM visits GROUP BY 1
-- query
SELECT site, count(DISTINCT visitor) AS visitors, count(DISTINCT day) AS days FROM visits GROUP BY 1
-- query
SELECT site, count(DISTINCT visitor) FILTER (WHERE day = 1) FROM visits GROUP BY ROLLUP (1)
-- query
SELECT generate_series(1, day), count(DISTINCT site) FROM visits GROUP BY 1
-- step
INSERT INTO visits VALUES ('b', 3, 4), ('b', 3, 4), ('c', 2, NULL);
-- step
DELETE FROM visits WHERE site = 'a' AND day = 2;
