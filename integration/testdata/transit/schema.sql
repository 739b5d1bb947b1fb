-- A bike-share scheme: another domain, for queries that the compiler was not tuned to.
-- Every value is a hash of its row's key and the seed. :scale and :seed are filled in by the harness.

CREATE FUNCTION draw(key bigint, salt int, choices int) RETURNS int LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (hashint8extended(key, salt + 1000 * :seed) & 2147483647) % choices + 1;

CREATE FUNCTION scaled(rows int) RETURNS int LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN rows * :scale;

CREATE TABLE zones (id int PRIMARY KEY, parent int, name text);
CREATE TABLE docks (id int PRIMARY KEY, zone int, name text, slots int);
CREATE TABLE riders (id int PRIMARY KEY, plan text, joined date, home_dock int, profile jsonb);
CREATE TABLE bikes (id int PRIMARY KEY, model text, retired boolean);
CREATE TABLE rides (id int NOT NULL, rider int, bike int, origin int, destination int, started timestamptz, minutes int,
    km float8, fare numeric(8, 2), tags text[]);
CREATE TABLE repairs (id int PRIMARY KEY, bike int, opened timestamptz, closed timestamptz, cost numeric(8, 2));

INSERT INTO zones SELECT n, nullif(n / 4, 0), 'zone ' || n FROM generate_series(1, 60) n;
INSERT INTO docks SELECT n, draw(n, 1, 60), 'dock ' || n, 10 + draw(n, 2, 30) FROM generate_series(1, scaled(5000)) n;
INSERT INTO riders
SELECT n, (ARRAY['day', 'month', 'year', 'staff'])[least(draw(n, 3, 4), draw(n, 4, 4))], date '2024-01-01' + draw(n, 5, 700),
       draw(n, 6, scaled(5000)), jsonb_build_object('age', 15 + draw(n, 7, 60), 'app', (ARRAY['ios', 'android', 'web'])[draw(n, 8, 3)])
FROM generate_series(1, scaled(100000)) n;
INSERT INTO bikes SELECT n, 'model ' || draw(n, 9, 8), draw(n, 10, 20) = 1 FROM generate_series(1, scaled(20000)) n;

CREATE FUNCTION ride_time(key int) RETURNS timestamptz LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN to_timestamp(1767225600 + key * (15.0 / :scale));

-- Some riders never ride. Distances are quarters of a kilometre, so that their sums are exact in any order.
CREATE PROCEDURE add_rides(first int, last int) LANGUAGE sql AS $$
    INSERT INTO rides
    SELECT n, draw(n, 11, scaled(95000)), draw(n, 12, scaled(20000)), draw(n, 13, scaled(5000)), draw(n, 14, scaled(5000)), ride_time(n),
           draw(n, 15, 90), draw(n, 16, 60) / 4.0, draw(n, 17, 1500) / 100.0, (ARRAY['rain', 'night', 'promo', 'group'])[draw(n, 18, 6):draw(n, 19, 4)]
    FROM generate_series(first, last) n
$$;
CALL add_rides(1, scaled(2000000));
INSERT INTO repairs
SELECT n, draw(n, 20, scaled(20000)), opened, CASE WHEN draw(n, 21, 50) > 1 THEN opened + draw(n, 22, 72) * interval '1 hour' END, draw(n, 23, 20000) / 100.0
FROM generate_series(1, scaled(40000)) n, ride_time(n * 50) opened;

ALTER TABLE rides ADD PRIMARY KEY (id);
CREATE INDEX ON rides (rider);
CREATE INDEX ON rides (bike);
CREATE INDEX ON rides (origin);
CREATE INDEX ON rides (destination);
CREATE INDEX ON rides (started);
CREATE INDEX ON repairs (bike);
CREATE INDEX ON riders (home_dock);
CREATE INDEX ON docks (zone);

CREATE PROCEDURE change_one(round int) LANGUAGE plpgsql AS $$
DECLARE
    next CONSTANT int := (SELECT max(id) + 1 FROM rides);
BEGIN
    CALL add_rides(next, next);
END $$;

-- Changes a share of every table's rows. Of the rides, most are new and the rest corrected or expired.
CREATE PROCEDURE change(share float8, round int) LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    tenth CONSTANT int := scaled(2000000) * share / 10;
    next  CONSTANT int := (SELECT max(id) + 1 FROM rides);
    every CONSTANT int := 1 / share;
BEGIN
    CALL add_rides(next, next + 8 * tenth - 1);
    UPDATE rides SET fare = fare + 1, minutes = minutes + 1 WHERE id BETWEEN next - tenth AND next - 1;
    DELETE FROM rides WHERE id < (SELECT min(id) FROM rides) + tenth;
    UPDATE riders SET plan = CASE plan WHEN 'day' THEN 'year' ELSE 'day' END, profile = profile || '{"app": "web"}' WHERE (id + round) % every = 0;
    UPDATE bikes SET retired = NOT retired WHERE (id + round) % every = 0;
    UPDATE docks SET zone = zone % 60 + 1, slots = slots + 1 WHERE (id + round) % every = 0;
    UPDATE repairs SET closed = CASE WHEN closed IS NULL THEN opened + interval '1 day' END, cost = cost + 1 WHERE (id + round) % every = 0;
    UPDATE zones SET parent = nullif(parent / 2, 0) WHERE (id + round) % every = 0;
END $$;
