-- A subquery's constant column, grouped and sorted by inside a correlated subquery.

-- setup
CREATE TABLE shelf (id int);
CREATE TABLE jar (shelf int, grams int);
INSERT INTO shelf VALUES (1);
INSERT INTO jar VALUES (1,5), (1,9);

-- query
-- Then: (1,9). Fault: the constant sorts by position, which gives 5.
SELECT s.id, (SELECT grams FROM (SELECT *, 1 AS one FROM jar) j WHERE j.shelf = s.id ORDER BY one, -grams LIMIT 1) AS most FROM shelf s;

-- query
SELECT s.id, (SELECT count(*) FROM (SELECT *, 'x'::text AS tag FROM jar) j WHERE j.shelf = s.id GROUP BY tag) AS jars FROM shelf s;

-- step
INSERT INTO jar VALUES (1,12);
