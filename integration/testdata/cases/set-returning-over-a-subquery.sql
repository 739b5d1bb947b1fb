-- A set-returning function in the select list whose argument is a subquery.

-- setup
CREATE TABLE row_of (id int, seats int);
INSERT INTO row_of VALUES (1,2), (2,3);

-- query
SELECT id, generate_series(seats, (SELECT max(seats) FROM row_of)) AS seat FROM row_of;

-- step
INSERT INTO row_of VALUES (3,5);

-- step
DELETE FROM row_of WHERE id > 1;
