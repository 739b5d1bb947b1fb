-- Twenty questions about a bike-share scheme.

-- hourly
SELECT date_trunc('hour', started) AS hour, count(*) AS rides, avg(km) AS km, max(minutes) AS longest FROM rides GROUP BY 1

-- daily_riders
SELECT date_trunc('day', started) AS day, count(DISTINCT rider) AS riders FROM rides GROUP BY 1

-- plan_rollup
SELECT p.plan, b.model, grouping(p.plan, b.model) AS level, count(*) AS rides, sum(r.fare) AS fares
FROM rides r JOIN riders p ON p.id = r.rider JOIN bikes b ON b.id = r.bike GROUP BY ROLLUP (p.plan, b.model)

-- zone_flows
SELECT a.zone AS source, b.zone AS target, count(*) AS rides FROM rides r JOIN docks a ON a.id = r.origin JOIN docks b ON b.id = r.destination GROUP BY 1, 2

-- last_seen
SELECT DISTINCT ON (bike) bike, destination, started FROM rides ORDER BY bike, started DESC, id

-- rider_totals
SELECT p.id, p.plan, count(r.id) AS rides, coalesce(sum(r.fare), 0) AS spent FROM riders p LEFT JOIN rides r ON r.rider = p.id GROUP BY p.id

-- never_rode
SELECT id, joined FROM riders p WHERE NOT EXISTS (SELECT FROM rides WHERE rider = p.id)

-- dock_ranks
SELECT d.zone, d.id, count(*) AS rides, rank() OVER (PARTITION BY d.zone ORDER BY count(*) DESC) AS place
FROM docks d JOIN rides r ON r.origin = d.id GROUP BY d.zone, d.id

-- top_spenders
SELECT rider, sum(fare) AS spent FROM rides GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 50

-- median_minutes
SELECT origin, percentile_cont(0.5) WITHIN GROUP (ORDER BY minutes) AS median FROM rides GROUP BY 1

-- tag_counts
SELECT tag, count(*) AS rides, sum(minutes) AS minutes FROM rides, unnest(tags) tag GROUP BY 1

-- latest_repairs
SELECT b.id, x.opened, x.cost FROM bikes b
LEFT JOIN LATERAL (SELECT opened, cost FROM repairs WHERE bike = b.id ORDER BY opened DESC, id LIMIT 2) x ON true WHERE NOT b.retired

-- ridden_while_broken
SELECT r.id AS ride, x.id AS repair FROM rides r JOIN repairs x ON x.bike = r.bike AND r.started BETWEEN x.opened AND x.closed

-- running_revenue
SELECT day, sum(fares) OVER (ORDER BY day) AS so_far FROM (SELECT started::date AS day, sum(fare) AS fares FROM rides GROUP BY 1) daily

-- by_app
SELECT p.profile ->> 'app' AS app, (p.profile ->> 'age')::int / 10 AS decade, count(*) FILTER (WHERE r.minutes > 45) AS long, avg(r.fare) AS fare
FROM riders p JOIN rides r ON r.rider = p.id GROUP BY 1, 2

-- zone_tree
WITH RECURSIVE under (root, zone) AS (SELECT id, id FROM zones UNION ALL SELECT u.root, z.id FROM under u JOIN zones z ON z.parent = u.zone)
SELECT u.root, count(*) AS rides FROM under u JOIN docks d ON d.zone = u.zone JOIN rides r ON r.origin = d.id GROUP BY 1

-- unserviced
SELECT bike FROM rides WHERE minutes > 85 EXCEPT SELECT bike FROM repairs WHERE closed IS NOT NULL

-- dock_balance
SELECT dock, coalesce(arrived, 0) - coalesce(departed, 0) AS gain
FROM (SELECT origin AS dock, count(*) AS departed FROM rides GROUP BY 1) o
FULL JOIN (SELECT destination AS dock, count(*) AS arrived FROM rides GROUP BY 1) i USING (dock)

-- repair_log
SELECT b.id, b.model, (SELECT jsonb_agg(jsonb_build_object('cost', cost, 'open', closed IS NULL) ORDER BY id) FROM repairs WHERE bike = b.id) AS log,
       (SELECT max(started) FROM rides WHERE bike = b.id) AS last_ride
FROM bikes b

-- dear_rides
SELECT r.id, r.fare FROM rides r JOIN (SELECT rider, avg(fare) AS usual FROM rides GROUP BY 1) u USING (rider) WHERE r.fare > 2.5 * u.usual
