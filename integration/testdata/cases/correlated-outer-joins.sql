-- Outer joins that use the columns of the query around them.

-- setup
CREATE TABLE guest (id int, diet text);
CREATE TABLE dish (guest int, name text);
CREATE TABLE label (name text, diet text);
INSERT INTO guest VALUES (1,'vegan'), (2,'any');
INSERT INTO dish VALUES (1,'soup'), (2,'soup'), (2,'pie');
INSERT INTO label VALUES ('soup','vegan');

-- query
SELECT g.id, (SELECT count(l.name) FROM dish d LEFT JOIN label l ON l.name = d.name AND l.diet = g.diet WHERE d.guest = g.id) AS fitting FROM guest g;

-- query
SELECT g.id, x.* FROM guest g, LATERAL (SELECT d.name, l.diet FROM dish d LEFT JOIN label l ON l.name = d.name AND l.diet = g.diet) x;

-- query
SELECT g.id FROM guest g
WHERE 2 <= ANY (SELECT count(*) FROM (SELECT DISTINCT name FROM dish WHERE guest = g.id) d FULL JOIN label l USING (name) GROUP BY l.diet);

-- query
SELECT g.id, (SELECT max(x.diet) FROM generate_series(1, g.id) n JOIN dish d ON d.guest = n
              LEFT JOIN LATERAL (SELECT diet FROM label WHERE name = d.name AND diet <> g.diet ORDER BY 1 LIMIT 1) x ON true) AS other
FROM guest g;

-- step
INSERT INTO label VALUES ('pie','any'), ('cake','any');

-- step
UPDATE guest SET diet = 'any';
DELETE FROM dish WHERE name = 'soup' AND guest = 2;
