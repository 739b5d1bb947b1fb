-- An ON condition that tests only the preserved side.

-- setup
CREATE TABLE stall (id int, open boolean);
CREATE TABLE ware (stall int);
INSERT INTO ware VALUES (1), (2);

-- query
SELECT s.id, w.stall FROM stall s LEFT JOIN ware w ON w.stall = s.id AND s.open;

-- step
-- Then: (1,1) and (2,NULL). Fault: (2,2) as well.
INSERT INTO stall VALUES (1, true), (2, false);

-- step
UPDATE stall SET open = NOT open;
