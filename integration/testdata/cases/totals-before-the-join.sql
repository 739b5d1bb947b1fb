-- Many facts for each join key, which are totalled before they are joined.

-- setup
CREATE TABLE field (id int, farm text);
CREATE TABLE crate (field int, kg int, price numeric, grade text);
INSERT INTO field VALUES (1,'hill'), (2,'hill'), (2,'vale'), (NULL,'none');
INSERT INTO crate SELECT nullif(n % 4, 0), nullif(n % 7, 0), n / 8.0, chr(97 + n % 2) FROM generate_series(1, 400) n;
ANALYZE crate, field;

-- query
SELECT f.farm, count(*) AS n, count(c.kg) AS weighed, sum(c.kg) AS kg, avg(c.kg) AS mean, min(c.kg), max(c.price), sum(c.price) AS price
FROM crate c JOIN field f ON f.id = c.field GROUP BY f.farm HAVING count(*) > 1;

-- query
SELECT c.grade, count(*) AS n FROM crate c JOIN field f ON f.id = c.field AND f.farm > c.grade WHERE c.kg > 1 GROUP BY ROLLUP (c.grade);

-- query
SELECT count(*) AS n, avg(c.price) FROM crate c JOIN field f ON f.id = c.field WHERE EXISTS (SELECT FROM field WHERE id = c.field + 1);

-- step
INSERT INTO field VALUES (3,'vale'), (3,'vale');
UPDATE crate SET kg = kg + 1 WHERE field = 3;

-- step
UPDATE crate SET kg = NULL WHERE field = 1;
DELETE FROM field WHERE id = 2;
INSERT INTO crate VALUES (1, NULL, 'NaN', 'a');

-- step
DELETE FROM crate WHERE field = 3 OR price > 40;

-- step
DELETE FROM field;
