-- A workload derived from TPC-H, a benchmark of the Transaction Processing Performance Council. It follows the
-- specification's cardinalities and distributions, but its results are not comparable with published ones.
-- Every value is a hash of its row's key and the seed. :scale and :seed are filled in by the harness.

CREATE FUNCTION draw(key bigint, salt int, low int, high int) RETURNS int LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN low + (hashint8extended(key, salt + 1000 * :seed) & 2147483647) % (high - low + 1);

CREATE FUNCTION one_of(key bigint, salt int, choices text[]) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN choices[draw(key, salt, 1, cardinality(choices))];

CREATE FUNCTION scaled(rows int) RETURNS int LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN rows * :scale;

-- Five of 92 colours make a part's name. Only two of them matter to a query.
CREATE FUNCTION colour(key bigint, salt int) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE draw(key, salt, 1, 92) WHEN 1 THEN 'green' WHEN 2 THEN 'forest' ELSE 'hue' || draw(key, salt, 1, 92)::text END;

CREATE FUNCTION filler(key bigint, salt int, low int, high int) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN substr(repeat('the quiet cargo waits beside an even pier while ', 6), draw(key, salt, 1, 48), draw(key, salt + 1, low, high));

CREATE FUNCTION phone(key bigint, nation int) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (nation + 10)::text || '-' || draw(key, 1, 100, 999)::text || '-' || draw(key, 2, 100, 999)::text || '-' || draw(key, 3, 1000, 9999)::text;

CREATE FUNCTION price(part int) RETURNS numeric LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (90000 + part / 10 % 20001 + 100 * (part % 1000)) * 0.01;

CREATE FUNCTION supplier_of(part int, i int) RETURNS int LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (part + i * (scaled(10000) / 4) + (part - 1) / scaled(10000)) % scaled(10000) + 1;

CREATE FUNCTION order_date(key int) RETURNS date LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN date '1992-01-01' + draw(key, 10, 0, 2405);

CREATE TABLE region (r_regionkey int NOT NULL, r_name char(25), r_comment varchar(152));
CREATE TABLE nation (n_nationkey int NOT NULL, n_name char(25), n_regionkey int, n_comment varchar(152));
CREATE TABLE supplier (s_suppkey int NOT NULL, s_name char(25), s_address varchar(40), s_nationkey int, s_phone char(15),
    s_acctbal numeric(15, 2), s_comment varchar(101));
CREATE TABLE part (p_partkey int NOT NULL, p_name varchar(55), p_mfgr char(25), p_brand char(10), p_type varchar(25), p_size int,
    p_container char(10), p_retailprice numeric(15, 2), p_comment varchar(23));
CREATE TABLE partsupp (ps_partkey int NOT NULL, ps_suppkey int NOT NULL, ps_availqty int, ps_supplycost numeric(15, 2), ps_comment varchar(199));
CREATE TABLE customer (c_custkey int NOT NULL, c_name varchar(25), c_address varchar(40), c_nationkey int, c_phone char(15),
    c_acctbal numeric(15, 2), c_mktsegment char(10), c_comment varchar(117));
CREATE TABLE orders (o_orderkey int NOT NULL, o_custkey int, o_orderstatus char(1), o_totalprice numeric(15, 2), o_orderdate date,
    o_orderpriority char(15), o_clerk char(15), o_shippriority int, o_comment varchar(79));
CREATE TABLE lineitem (l_orderkey int NOT NULL, l_partkey int, l_suppkey int, l_linenumber int NOT NULL, l_quantity numeric(15, 2),
    l_extendedprice numeric(15, 2), l_discount numeric(15, 2), l_tax numeric(15, 2), l_returnflag char(1), l_linestatus char(1),
    l_shipdate date, l_commitdate date, l_receiptdate date, l_shipinstruct char(25), l_shipmode char(10), l_comment varchar(44));

INSERT INTO region SELECT n - 1, name, filler(n, 1, 31, 115)
FROM unnest('{AFRICA,AMERICA,ASIA,EUROPE,MIDDLE EAST}'::text[]) WITH ORDINALITY r (name, n);

INSERT INTO nation SELECT n - 1, name, region, filler(n, 1, 31, 114)
FROM unnest('{ALGERIA,ARGENTINA,BRAZIL,CANADA,EGYPT,ETHIOPIA,FRANCE,GERMANY,INDIA,INDONESIA,IRAN,IRAQ,JAPAN,JORDAN,KENYA,MOROCCO,
              MOZAMBIQUE,PERU,CHINA,ROMANIA,SAUDI ARABIA,VIETNAM,RUSSIA,UNITED KINGDOM,UNITED STATES}'::text[],
            '{0,1,1,1,4,0,3,3,2,2,4,4,2,4,0,0,0,1,2,3,4,2,3,3,1}'::int[]) WITH ORDINALITY n (name, region, n);

INSERT INTO supplier
SELECT k, 'Supplier#' || lpad(k::text, 9, '0'), filler(k, 20, 10, 40), draw(k, 22, 0, 24), phone(k, draw(k, 22, 0, 24)),
       draw(k, 23, -99999, 999999) * 0.01, CASE draw(k, 24, 1, 2000) WHEN 1 THEN 'Customer files Complaints' ELSE filler(k, 25, 25, 100) END
FROM generate_series(1, scaled(10000)) k;

INSERT INTO part
SELECT k, concat_ws(' ', colour(k, 30), colour(k, 31), colour(k, 32), colour(k, 33), colour(k, 34)),
       'Manufacturer#' || draw(k, 35, 1, 5), 'Brand#' || draw(k, 35, 1, 5) || draw(k, 36, 1, 5),
       concat_ws(' ', one_of(k, 37, '{STANDARD,SMALL,MEDIUM,LARGE,ECONOMY,PROMO}'),
                 one_of(k, 38, '{ANODIZED,BURNISHED,PLATED,POLISHED,BRUSHED}'), one_of(k, 39, '{TIN,NICKEL,BRASS,STEEL,COPPER}')),
       draw(k, 40, 1, 50), one_of(k, 41, '{SM,LG,MED,JUMBO,WRAP}') || ' ' || one_of(k, 42, '{CASE,BOX,BAG,JAR,PKG,PACK,CAN,DRUM}'),
       price(k), filler(k, 43, 5, 22)
FROM generate_series(1, scaled(200000)) k;

INSERT INTO partsupp
SELECT k, supplier_of(k, i), draw(k * 4 + i, 50, 1, 9999), draw(k * 4 + i, 51, 100, 100000) * 0.01, filler(k * 4 + i, 52, 49, 198)
FROM generate_series(1, scaled(200000)) k, generate_series(0, 3) i ORDER BY k;

INSERT INTO customer
SELECT k, 'Customer#' || lpad(k::text, 9, '0'), filler(k, 60, 10, 40), draw(k, 62, 0, 24), phone(k, draw(k, 62, 0, 24)),
       draw(k, 63, -99999, 999999) * 0.01, one_of(k, 64, '{AUTOMOBILE,BUILDING,FURNITURE,MACHINERY,HOUSEHOLD}'), filler(k, 65, 29, 116)
FROM generate_series(1, scaled(150000)) k;

CREATE PROCEDURE place_orders(first int, last int) LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan SET jit = off AS $$
BEGIN
    WITH lines AS (
        INSERT INTO lineitem
        SELECT k, part, supplier_of(part, draw(line, 71, 0, 3)), n, quantity, quantity * price(part), draw(line, 73, 0, 10) * 0.01,
               draw(line, 74, 0, 8) * 0.01, CASE WHEN received > '1995-06-17' THEN 'N' ELSE one_of(line, 75, '{R,A}') END,
               CASE WHEN shipped > '1995-06-17' THEN 'O' ELSE 'F' END, shipped, order_date(k) + draw(line, 77, 30, 90), received,
               one_of(line, 79, '{DELIVER IN PERSON,COLLECT COD,NONE,TAKE BACK RETURN}'),
               one_of(line, 80, '{REG AIR,AIR,RAIL,SHIP,TRUCK,MAIL,FOB}'), filler(line, 81, 10, 43)
        FROM generate_series(first, last) k, generate_series(1, draw(k, 11, 1, 7)) n,
             LATERAL (SELECT k * 8::bigint + n) l (line),
             LATERAL (SELECT draw(line, 70, 1, scaled(200000)), draw(line, 72, 1, 50), order_date(k) + draw(line, 76, 1, 121)) d (part, quantity, shipped),
             LATERAL (SELECT shipped + draw(line, 78, 1, 30)) r (received)
        RETURNING l_orderkey AS k, l_linestatus AS status, l_extendedprice * (1 + l_tax) * (1 - l_discount) AS charge)
    INSERT INTO orders
    -- Every third customer has no orders.
    SELECT k, draw(k, 12, 0, scaled(50000) - 1) * 3 + draw(k, 13, 1, 2), CASE WHEN min(status) = max(status) THEN min(status) ELSE 'P' END,
           sum(charge), order_date(k), one_of(k, 14, '{1-URGENT,2-HIGH,3-MEDIUM,4-NOT SPECIFIED,5-LOW}'),
           'Clerk#' || lpad(draw(k, 15, 1, 1000)::text, 9, '0'), 0,
           CASE draw(k, 16, 1, 100) WHEN 1 THEN 'some special late requests' ELSE filler(k, 17, 19, 78) END
    FROM lines GROUP BY k ORDER BY k;
END $$;
CALL place_orders(1, scaled(1500000));

ALTER TABLE region ADD PRIMARY KEY (r_regionkey);
ALTER TABLE nation ADD PRIMARY KEY (n_nationkey);
ALTER TABLE supplier ADD PRIMARY KEY (s_suppkey);
ALTER TABLE part ADD PRIMARY KEY (p_partkey);
ALTER TABLE partsupp ADD PRIMARY KEY (ps_partkey, ps_suppkey);
ALTER TABLE customer ADD PRIMARY KEY (c_custkey);
ALTER TABLE orders ADD PRIMARY KEY (o_orderkey);
ALTER TABLE lineitem ADD PRIMARY KEY (l_orderkey, l_linenumber);
CREATE INDEX ON nation (n_regionkey);
CREATE INDEX ON supplier (s_nationkey);
CREATE INDEX ON partsupp (ps_suppkey);
CREATE INDEX ON customer (c_nationkey);
CREATE INDEX ON orders (o_custkey);
CREATE INDEX ON lineitem (l_partkey, l_suppkey);
CREATE INDEX ON lineitem (l_suppkey);

-- A run of keys that holds a share of a table's rows, rounded, and starts anywhere. Values are hashes of
-- keys, so a run is as good as a random sample.
CREATE FUNCTION run(rows int, share float8, round int, salt int) RETURNS int[] LANGUAGE sql IMMUTABLE
RETURN ARRAY(SELECT (draw(round, salt, 0, rows - 1) + n) % rows + 1 FROM generate_series(1, round(rows * share)::int) n);

-- A new order, with its lines.
CREATE PROCEDURE change_one(round int) LANGUAGE plpgsql AS $$
DECLARE
    next CONSTANT int := (SELECT max(o_orderkey) + 1 FROM orders);
BEGIN
    CALL place_orders(next, next);
END $$;

-- Changes a share of every table's rows. Orders and their lines are inserted, deleted and updated in equal parts.
CREATE PROCEDURE change(share float8, round int) LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan SET jit = off AS $$
DECLARE
    third  CONSTANT int := scaled(1500000) * share / 3;
    oldest CONSTANT int := (SELECT min(o_orderkey) FROM orders);
    next   CONSTANT int := (SELECT max(o_orderkey) + 1 FROM orders);
    middle CONSTANT int := draw(round, 90, oldest + third, next - third);
BEGIN
    CALL place_orders(next, next + third - 1);
    DELETE FROM lineitem WHERE l_orderkey < oldest + third;
    DELETE FROM orders WHERE o_orderkey < oldest + third;
    UPDATE lineitem SET l_quantity = l_quantity % 50 + 1, l_discount = (l_discount + 0.01) % 0.11, l_commitdate = l_commitdate + 9
    WHERE l_orderkey BETWEEN middle AND middle + third - 1;
    UPDATE orders SET o_orderdate = o_orderdate - 9, o_custkey = (o_custkey + 2) % scaled(150000) + 1
    WHERE o_orderkey BETWEEN middle AND middle + third - 1;
    UPDATE customer SET c_acctbal = c_acctbal + 1, c_nationkey = (c_nationkey + 1) % 25,
                        c_mktsegment = one_of(c_custkey, round, '{AUTOMOBILE,BUILDING,FURNITURE,MACHINERY,HOUSEHOLD}')
    WHERE c_custkey IN (SELECT unnest(run(scaled(150000), share, round, 91)));
    UPDATE supplier SET s_acctbal = s_acctbal + 1, s_nationkey = (s_nationkey + 1) % 25, s_phone = phone(s_suppkey, (s_nationkey + 1) % 25),
                        s_comment = CASE draw(s_suppkey, round, 1, 10) WHEN 1 THEN 'Customer files Complaints' ELSE s_comment END
    WHERE s_suppkey IN (SELECT unnest(run(scaled(10000), share, round, 92)));
    UPDATE part SET p_size = p_size % 50 + 1, p_brand = 'Brand#' || draw(p_partkey, round, 1, 5) || draw(p_partkey, round + 1, 1, 5),
                    p_name = colour(p_partkey, 100 + round) || substr(p_name, strpos(p_name, ' ')),
                    p_type = one_of(p_partkey, round, '{STANDARD,SMALL,MEDIUM,LARGE,ECONOMY,PROMO}') || substr(p_type, strpos(p_type, ' '))
    WHERE p_partkey IN (SELECT unnest(run(scaled(200000), share, round, 93)));
    UPDATE partsupp SET ps_availqty = ps_availqty % 9999 + 1, ps_supplycost = ps_supplycost + 1
    WHERE ps_partkey IN (SELECT unnest(run(scaled(200000), share, round, 94)));
    -- Names are swapped, so that no query loses the one that it asks for.
    WITH chosen AS (SELECT n_nationkey AS key, n_name AS name FROM nation WHERE n_nationkey + 1 IN (SELECT unnest(run(25, share, round, 95))))
    UPDATE nation SET n_regionkey = (n_regionkey + 1) % 5, n_name = swapped.name
    FROM (SELECT key, coalesce(lead(name) OVER w, first_value(name) OVER w) FROM chosen WINDOW w AS (ORDER BY key)) swapped (key, name)
    WHERE n_nationkey = swapped.key;
    WITH chosen AS (SELECT r_regionkey AS key, r_name AS name FROM region WHERE r_regionkey + 1 IN (SELECT unnest(run(5, share, round, 96))))
    UPDATE region SET r_name = swapped.name
    FROM (SELECT key, coalesce(lead(name) OVER w, first_value(name) OVER w) FROM chosen WINDOW w AS (ORDER BY key)) swapped (key, name)
    WHERE r_regionkey = swapped.key;
END $$;
