-- t1_b2_changes
#variable_conflict use_column
DECLARE
    unseen CONSTANT xid8 := pg_snapshot_xmax(frontier);
    running CONSTANT xid8[] := string_to_array(split_part(frontier::text, ':', 3), ',');
BEGIN
    SELECT array_agg(ROW(c8, c9, w)::freshet_internal.t1_b2_row11), bool_or(marked) FROM (
        SELECT c8, c9, sum(w) AS w, bool_or(w = 0) AS marked
        FROM (
            SELECT a2, a3, w FROM freshet_private.s2_buffer
            WHERE (xid >= unseen OR xid = ANY (running)) AND pg_visible_in_snapshot(xid, snapshot)) d (c8, c9, w)
        GROUP BY d.c8, d.c9
        HAVING sum(w) <> 0 OR bool_or(w = 0)) q
    INTO changes10, unsent;
    IF unsent THEN
        RAISE '% was truncated or altered', $_$public.orders$_$ USING ERRCODE = 'FR003';
    END IF;
    SELECT array_agg(ROW(c13, c14, w)::freshet_internal.t1_b2_row16), bool_or(marked) FROM (
        SELECT c13, c14, sum(w) AS w, bool_or(w = 0) AS marked
        FROM (
            SELECT a1, a2, w FROM freshet_private.s1_buffer
            WHERE (xid >= unseen OR xid = ANY (running)) AND pg_visible_in_snapshot(xid, snapshot)) d (c13, c14, w)
        GROUP BY d.c13, d.c14
        HAVING sum(w) <> 0 OR bool_or(w = 0)) q
    INTO changes15, unsent;
    IF unsent THEN
        RAISE '% was truncated or altered', $_$public.customers$_$ USING ERRCODE = 'FR003';
    END IF;
END

-- t1_b2_delta
#variable_conflict use_column
DECLARE
    snapshot CONSTANT pg_snapshot := pg_current_snapshot();
    fetched record;
    changes bigint := 0;
    setting text;
    expected bigint;
    changes10 freshet_internal.t1_b2_row11[];
    changes15 freshet_internal.t1_b2_row16[];
    hide25 tid[];
    add26 freshet_internal.t1_b2_state_24[];
    gone27 freshet_internal.t1_b2_state_24[];
    keys29 freshet_internal.t1_b2_row28[];
    joined35 freshet_internal.t1_b2_row34[];
    hide46 tid[];
    add47 freshet_internal.t1_b2_state_45[];
    gone48 freshet_internal.t1_b2_state_45[];
    keys50 freshet_internal.t1_b2_row49[];
    delta56 freshet_internal.t1_b2_row55[];
    hide57 tid[];
    add58 freshet_internal.t1_b2_result[];
BEGIN
    fetched := freshet_internal.t1_b2_changes(frontier, snapshot);
    IF fetched.changes10 IS NOT NULL THEN
        changes10 := fetched.changes10;
        changes := changes + cardinality(changes10);
    END IF;
    IF fetched.changes15 IS NOT NULL THEN
        changes15 := fetched.changes15;
        changes := changes + cardinality(changes15);
    END IF;
    IF changes10 IS NOT NULL THEN
        setting := freshet_internal.allow_scans('off');
        setting := freshet_internal.plan_afresh(coalesce(cardinality(changes10), 0) > 10000);
        WITH change AS MATERIALIZED (
            SELECT c5, sum(w) AS c20, coalesce(sum(w) FILTER (WHERE c7 IS DISTINCT FROM NULL), 0) AS c21, sum(CASE w WHEN 1 THEN c7::numeric WHEN -1 THEN -c7::numeric ELSE c7::numeric * w END) AS c22, sum(CASE w WHEN 1 THEN c7::numeric WHEN -1 THEN -c7::numeric ELSE c7::numeric * w END) = 'NaN' AS c23
            FROM (SELECT c8 AS c5, c9 AS c7, w FROM unnest(changes10)) d
            GROUP BY c5),
        former AS MATERIALIZED (SELECT ctid, * FROM freshet_internal.t1_b2_state_24 s WHERE hash_record_extended(ROW(c5), 0) = ANY (ARRAY(SELECT hash_record_extended(ROW(c5), 0) FROM change))),
        merged AS MATERIALIZED (
            SELECT c5, sum(c20) AS c20, sum(c21) AS c21, sum(c22) AS c22, bool_or(c23) OR false AS alarmed
            FROM (SELECT * FROM change UNION ALL SELECT c5, c20, c21, c22, NULL FROM former) q
            GROUP BY c5
            HAVING sum(c20) <> 0)
        SELECT (SELECT array_agg(ROW(c5, c20, c21, c22)::freshet_internal.t1_b2_state_24) FROM merged), (SELECT array_agg(ctid) FROM former), (SELECT array_agg(ROW(c5, c20, c21, c22)::freshet_internal.t1_b2_state_24) FROM former),
               (SELECT array_agg(ROW(c5, 1)::freshet_internal.t1_b2_row28) FROM merged WHERE alarmed)
        INTO add26, hide25, gone27, keys29;
        setting := freshet_internal.allow_scans('on');
        IF keys29 IS NOT NULL THEN
            setting := freshet_internal.plan_afresh(coalesce(cardinality(add26), 0) + coalesce(cardinality(keys29), 0) > 1000);
            WITH source_12 AS NOT MATERIALIZED (SELECT "customer" AS c5, "amount" AS c7 FROM public.orders)
            SELECT array_agg(ROW(q.*)::freshet_internal.t1_b2_state_24) FROM (
                SELECT * FROM unnest(add26) s WHERE NOT EXISTS (SELECT FROM unnest(keys29) k WHERE hash_record_extended(ROW(k.c5), 0) = hash_record_extended(ROW(s.c5), 0) AND record_eq(ROW(k.c5), ROW(s.c5)))
                UNION ALL SELECT c5, count(*) AS c20, count(c7) AS c21, sum(c7) AS c22
                FROM (
                    SELECT * FROM source_12 i WHERE EXISTS (SELECT FROM unnest(keys29) k WHERE k.c5 = i.c5)
                    UNION ALL SELECT * FROM source_12 i WHERE EXISTS (SELECT FROM unnest(keys29) WHERE c5 IS NOT DISTINCT FROM NULL) AND (c5 IS NOT DISTINCT FROM NULL) AND EXISTS (SELECT FROM unnest(keys29) k WHERE hash_record_extended(ROW(k.c5), 0) = hash_record_extended(ROW(i.c5), 0) AND record_eq(ROW(k.c5), ROW(i.c5)))) i
                GROUP BY c5) q
            INTO add26;
        END IF;
    END IF;
    IF gone27 IS NOT NULL OR add26 IS NOT NULL THEN
        setting := freshet_internal.plan_afresh(coalesce(cardinality(gone27), 0) + coalesce(cardinality(add26), 0) > 1000);
        WITH source_17 AS NOT MATERIALIZED (SELECT "id" AS c4, "region" AS c6 FROM public.customers)
        SELECT joined35 || array_agg(ROW(q.*)::freshet_internal.t1_b2_row34) FROM (
            SELECT c18, c19, c6, d.w
            FROM (
                SELECT c5, coalesce(c20, 0)::bigint AS c18, CASE WHEN c21::bigint > 0 THEN c22 END::numeric(1000,2) AS c19, -1::bigint AS w
                FROM unnest(gone27) s
                UNION ALL SELECT c5, coalesce(c20, 0)::bigint AS c18, CASE WHEN c21::bigint > 0 THEN c22 END::numeric(1000,2) AS c19, 1
                FROM unnest(add26) s) d, source_17
            WHERE (c4 = c5)) q
        INTO joined35;
    END IF;
    IF changes15 IS NOT NULL THEN
        setting := freshet_internal.plan_afresh(coalesce(cardinality(changes15), 0) > 1000);
        WITH former_32 AS NOT MATERIALIZED (SELECT * FROM freshet_internal.t1_b2_state_24),
        former_33 AS NOT MATERIALIZED (
            SELECT c5, coalesce(c20, 0)::bigint AS c18, CASE WHEN c21::bigint > 0 THEN c22 END::numeric(1000,2) AS c19
            FROM former_32)
        SELECT joined35 || array_agg(ROW(q.*)::freshet_internal.t1_b2_row34) FROM (
            SELECT c18, c19, c6, d.w
            FROM (SELECT c13 AS c4, c14 AS c6, w FROM unnest(changes15)) d, former_33
            WHERE (c4 = c5)) q
        INTO joined35;
    END IF;
    IF joined35 IS NOT NULL THEN
        setting := freshet_internal.allow_scans('off');
        setting := freshet_internal.plan_afresh(coalesce(cardinality(joined35), 0) > 10000);
        WITH change AS MATERIALIZED (
            SELECT c6, sum(w) AS c39, coalesce(sum(w) FILTER (WHERE c18 IS DISTINCT FROM NULL), 0) AS c40, sum(CASE w WHEN 1 THEN c18::numeric WHEN -1 THEN -c18::numeric ELSE c18::numeric * w END) AS c41, coalesce(sum(w) FILTER (WHERE c19 IS DISTINCT FROM NULL), 0) AS c42, sum(CASE w WHEN 1 THEN c19::numeric WHEN -1 THEN -c19::numeric ELSE c19::numeric * w END) AS c43, sum(CASE w WHEN 1 THEN c19::numeric WHEN -1 THEN -c19::numeric ELSE c19::numeric * w END) = 'NaN' AS c44
            FROM (
                SELECT c6, c18, c19, w
                FROM (SELECT c18, c19, c6, w FROM unnest(joined35)) d) d
            GROUP BY c6),
        former AS MATERIALIZED (SELECT ctid, * FROM freshet_internal.t1_b2_state_45 s WHERE hash_record_extended(ROW(c6), 0) = ANY (ARRAY(SELECT hash_record_extended(ROW(c6), 0) FROM change))),
        merged AS MATERIALIZED (
            SELECT c6, sum(c39) AS c39, sum(c40) AS c40, sum(c41) AS c41, sum(c42) AS c42, sum(c43) AS c43, bool_or(c44) OR false AS alarmed
            FROM (SELECT * FROM change UNION ALL SELECT c6, c39, c40, c41, c42, c43, NULL FROM former) q
            GROUP BY c6
            HAVING sum(c39) <> 0)
        SELECT (SELECT array_agg(ROW(c6, c39, c40, c41, c42, c43)::freshet_internal.t1_b2_state_45) FROM merged), (SELECT array_agg(ctid) FROM former), (SELECT array_agg(ROW(c6, c39, c40, c41, c42, c43)::freshet_internal.t1_b2_state_45) FROM former),
               (SELECT array_agg(ROW(c6, 1)::freshet_internal.t1_b2_row49) FROM merged WHERE alarmed)
        INTO add47, hide46, gone48, keys50;
        setting := freshet_internal.allow_scans('on');
        IF keys50 IS NOT NULL THEN
            setting := freshet_internal.plan_afresh(coalesce(cardinality(add26), 0) + coalesce(cardinality(add47), 0) + coalesce(cardinality(keys50), 0) > 1000);
            WITH state_24 AS NOT MATERIALIZED (
                SELECT c5, c20, c21, c22
                FROM (SELECT ctid, c5, c20, c21, c22 FROM freshet_internal.t1_b2_state_24
                      UNION ALL (SELECT NULL::tid, c5, c20, c21, c22 FROM unnest(add26) OFFSET 0)) u
                WHERE ctid IS NULL OR ctid NOT IN (SELECT unnest((SELECT hide25)))),
            grouped_30 AS NOT MATERIALIZED (
                SELECT c5, coalesce(c20, 0)::bigint AS c18, CASE WHEN c21::bigint > 0 THEN c22 END::numeric(1000,2) AS c19
                FROM state_24),
            source_17 AS NOT MATERIALIZED (SELECT "id" AS c4, "region" AS c6 FROM public.customers),
            join_31 AS NOT MATERIALIZED (
                SELECT c18, c19, c6
                FROM grouped_30, source_17
                WHERE (c4 = c5)),
            project_38 AS NOT MATERIALIZED (
                SELECT c6, c18, c19
                FROM join_31)
            SELECT array_agg(ROW(q.*)::freshet_internal.t1_b2_state_45) FROM (
                SELECT * FROM unnest(add47) s WHERE NOT EXISTS (SELECT FROM unnest(keys50) k WHERE hash_record_extended(ROW(k.c6), 0) = hash_record_extended(ROW(s.c6), 0) AND record_eq(ROW(k.c6), ROW(s.c6)))
                UNION ALL SELECT c6, count(*) AS c39, count(c18) AS c40, sum(c18) AS c41, count(c19) AS c42, sum(c19) AS c43
                FROM (
                    SELECT * FROM project_38 i WHERE EXISTS (SELECT FROM unnest(keys50) k WHERE k.c6 = i.c6)
                    UNION ALL SELECT * FROM project_38 i WHERE EXISTS (SELECT FROM unnest(keys50) WHERE c6 IS NOT DISTINCT FROM NULL) AND (c6 IS NOT DISTINCT FROM NULL) AND EXISTS (SELECT FROM unnest(keys50) k WHERE hash_record_extended(ROW(k.c6), 0) = hash_record_extended(ROW(i.c6), 0) AND record_eq(ROW(k.c6), ROW(i.c6)))) i
                GROUP BY c6) q
            INTO add47;
        END IF;
    END IF;
    IF gone48 IS NOT NULL OR add47 IS NOT NULL THEN
        setting := freshet_internal.plan_afresh(coalesce(cardinality(gone48), 0) + coalesce(cardinality(add47), 0) > 10000);
        SELECT array_agg(ROW(q.*)::freshet_internal.t1_b2_row55) FROM (
            SELECT c1, c2, c3, sum(w) AS w
            FROM (
                SELECT c6 AS c1, c52 AS c2, c37 AS c3, w
                FROM (
                    SELECT c6, COALESCE(c36, 0)::bigint AS c52, c37, w
                    FROM (
                        SELECT c6, CASE WHEN c40::bigint > 0 THEN c41 END AS c36, CASE WHEN c42::bigint > 0 THEN c43 END AS c37, -1::bigint AS w
                        FROM unnest(gone48) s
                        UNION ALL SELECT c6, CASE WHEN c40::bigint > 0 THEN c41 END AS c36, CASE WHEN c42::bigint > 0 THEN c43 END AS c37, 1
                        FROM unnest(add47) s) d) d) d
            GROUP BY d.c1, d.c2, d.c3, scale(d.c3)
            HAVING sum(w) <> 0) q
        INTO delta56;
    END IF;
    IF delta56 IS NOT NULL THEN
        setting := freshet_internal.plan_afresh(false);
        setting := freshet_internal.allow_scans('off');
        SELECT (SELECT array_agg(found.ctid)
                FROM unnest(delta56) d,
                     LATERAL (SELECT ctid FROM (SELECT ctid, "region" AS c1, "count" AS c2, "sum" AS c3 FROM public.totals) s WHERE hash_record_extended(ROW(s.c1, s.c2, s.c3), 0) = hash_record_extended(ROW(d.c1, d.c2, d.c3), 0) AND record_eq(ROW(s.c1, s.c2, s.c3, scale(s.c3)), ROW(d.c1, d.c2, d.c3, scale(d.c3))) LIMIT -d.w) found
                WHERE d.w < 0),
               (SELECT array_agg(ROW(c1, c2, c3)::freshet_internal.t1_b2_result) FROM unnest(delta56) d, generate_series(1, d.w) WHERE d.w > 0),
               (SELECT -sum(w) FROM unnest(delta56) WHERE w < 0)
        INTO hide57, add58, expected;
        setting := freshet_internal.allow_scans('on');
        IF cardinality(hide57) IS DISTINCT FROM expected THEN
            RAISE 'a row to be deleted is not among the stored rows' USING ERRCODE = 'data_corrupted';
        END IF;
    END IF;
    setting := freshet_internal.plan_afresh(false);
    RETURN ROW(snapshot, changes, hide57, add58, hide25, add26, hide46, add47)::freshet_internal.t1_b2_change;
END

-- t1_b2_index
#variable_conflict use_column
DECLARE
    
BEGIN
    CREATE INDEX IF NOT EXISTS freshet_1_rows ON public.totals (hash_record_extended(ROW("region", "count", "sum"), 0));
    ANALYZE public.totals;
    CREATE INDEX IF NOT EXISTS t1_b2_state_24_1 ON freshet_internal.t1_b2_state_24 (hash_record_extended(ROW(c5), 0));
    CREATE INDEX IF NOT EXISTS t1_b2_state_24_2 ON freshet_internal.t1_b2_state_24 (c5);
    ANALYZE freshet_internal.t1_b2_state_24;
    CREATE INDEX IF NOT EXISTS t1_b2_state_45_1 ON freshet_internal.t1_b2_state_45 (hash_record_extended(ROW(c6), 0));
    ANALYZE freshet_internal.t1_b2_state_45;
END

-- t1_b2_refresh
#variable_conflict use_column
DECLARE
    change freshet_internal.t1_b2_change;
    setting text;
BEGIN
    setting := set_config('freshet.refreshing', $_$public.totals$_$::regclass::oid::text, true);
    IF differential THEN
        SELECT * FROM freshet_internal.t1_b2_delta(freshet_internal.fenced_frontier(1)) INTO change;
        snapshot := change.snapshot;
        changes := change.changes;
        inserted := coalesce(cardinality(change.add), 0);
        deleted := coalesce(cardinality(change.hide), 0);
        IF change.hide IS NOT NULL THEN
            setting := freshet_internal.allow_scans('off');
            DELETE FROM public.totals WHERE ctid = ANY (ARRAY(SELECT unnest(change.hide)));
            setting := freshet_internal.allow_scans('on');
        END IF;
        IF change.add IS NOT NULL THEN
            INSERT INTO public.totals SELECT * FROM unnest(change.add);
        END IF;
        IF change.hide25 IS NOT NULL THEN
            setting := freshet_internal.allow_scans('off');
            DELETE FROM freshet_internal.t1_b2_state_24 WHERE ctid = ANY (ARRAY(SELECT unnest(change.hide25)));
            setting := freshet_internal.allow_scans('on');
        END IF;
        IF change.add26 IS NOT NULL THEN
            INSERT INTO freshet_internal.t1_b2_state_24 SELECT * FROM unnest(change.add26);
        END IF;
        IF change.hide46 IS NOT NULL THEN
            setting := freshet_internal.allow_scans('off');
            DELETE FROM freshet_internal.t1_b2_state_45 WHERE ctid = ANY (ARRAY(SELECT unnest(change.hide46)));
            setting := freshet_internal.allow_scans('on');
        END IF;
        IF change.add47 IS NOT NULL THEN
            INSERT INTO freshet_internal.t1_b2_state_45 SELECT * FROM unnest(change.add47);
        END IF;
    ELSIF NOT EXISTS (SELECT FROM public.totals) THEN
        EXECUTE $_$
WITH source_12 AS NOT MATERIALIZED (SELECT "customer" AS c5, "amount" AS c7 FROM public.orders),
state_24 AS MATERIALIZED (
    SELECT c5, count(*) AS c20, count(c7) AS c21, sum(c7) AS c22
    FROM source_12
    GROUP BY c5),
grouped_30 AS NOT MATERIALIZED (
    SELECT c5, coalesce(c20, 0)::bigint AS c18, CASE WHEN c21::bigint > 0 THEN c22 END::numeric(1000,2) AS c19
    FROM state_24),
source_17 AS NOT MATERIALIZED (SELECT "id" AS c4, "region" AS c6 FROM public.customers),
join_31 AS NOT MATERIALIZED (
    SELECT c18, c19, c6
    FROM grouped_30, source_17
    WHERE (c4 = c5)),
project_38 AS NOT MATERIALIZED (
    SELECT c6, c18, c19
    FROM join_31),
state_45 AS MATERIALIZED (
    SELECT c6, count(*) AS c39, count(c18) AS c40, sum(c18) AS c41, count(c19) AS c42, sum(c19) AS c43
    FROM project_38
    GROUP BY c6),
grouped_51 AS NOT MATERIALIZED (
    SELECT c6, CASE WHEN c40::bigint > 0 THEN c41 END AS c36, CASE WHEN c42::bigint > 0 THEN c43 END AS c37
    FROM state_45),
project_53 AS NOT MATERIALIZED (
    SELECT c6, COALESCE(c36, 0)::bigint AS c52, c37
    FROM grouped_51),
project_54 AS NOT MATERIALIZED (
    SELECT c6 AS c1, c52 AS c2, c37 AS c3
    FROM project_53),
clear_state_24 AS (DELETE FROM freshet_internal.t1_b2_state_24),
fill_state_24 AS (INSERT INTO freshet_internal.t1_b2_state_24 SELECT * FROM state_24),
clear_state_45 AS (DELETE FROM freshet_internal.t1_b2_state_45),
fill_state_45 AS (INSERT INTO freshet_internal.t1_b2_state_45 SELECT * FROM state_45),
inserted AS (INSERT INTO public.totals SELECT * FROM project_54 RETURNING 1),
deleted AS (SELECT WHERE false)
SELECT pg_current_snapshot(), (SELECT count(*) FROM inserted), (SELECT count(*) FROM deleted)$_$ INTO snapshot, inserted, deleted;
    ELSE
        EXECUTE $_$
WITH source_12 AS NOT MATERIALIZED (SELECT "customer" AS c5, "amount" AS c7 FROM public.orders),
state_24 AS MATERIALIZED (
    SELECT c5, count(*) AS c20, count(c7) AS c21, sum(c7) AS c22
    FROM source_12
    GROUP BY c5),
grouped_30 AS NOT MATERIALIZED (
    SELECT c5, coalesce(c20, 0)::bigint AS c18, CASE WHEN c21::bigint > 0 THEN c22 END::numeric(1000,2) AS c19
    FROM state_24),
source_17 AS NOT MATERIALIZED (SELECT "id" AS c4, "region" AS c6 FROM public.customers),
join_31 AS NOT MATERIALIZED (
    SELECT c18, c19, c6
    FROM grouped_30, source_17
    WHERE (c4 = c5)),
project_38 AS NOT MATERIALIZED (
    SELECT c6, c18, c19
    FROM join_31),
state_45 AS MATERIALIZED (
    SELECT c6, count(*) AS c39, count(c18) AS c40, sum(c18) AS c41, count(c19) AS c42, sum(c19) AS c43
    FROM project_38
    GROUP BY c6),
grouped_51 AS NOT MATERIALIZED (
    SELECT c6, CASE WHEN c40::bigint > 0 THEN c41 END AS c36, CASE WHEN c42::bigint > 0 THEN c43 END AS c37
    FROM state_45),
project_53 AS NOT MATERIALIZED (
    SELECT c6, COALESCE(c36, 0)::bigint AS c52, c37
    FROM grouped_51),
project_54 AS NOT MATERIALIZED (
    SELECT c6 AS c1, c52 AS c2, c37 AS c3
    FROM project_53),
clear_state_24 AS (DELETE FROM freshet_internal.t1_b2_state_24),
fill_state_24 AS (INSERT INTO freshet_internal.t1_b2_state_24 SELECT * FROM state_24),
clear_state_45 AS (DELETE FROM freshet_internal.t1_b2_state_45),
fill_state_45 AS (INSERT INTO freshet_internal.t1_b2_state_45 SELECT * FROM state_45),
difference AS MATERIALIZED (
    SELECT c1, c2, c3, sum(w) AS w, array_agg(place) FILTER (WHERE w < 0) AS places
    FROM (SELECT c1, c2, c3, 1 AS w, NULL::tid AS place FROM project_54
          UNION ALL SELECT c1, c2, c3, -1, ctid FROM (SELECT ctid, "region" AS c1, "count" AS c2, "sum" AS c3 FROM public.totals) s) d
    GROUP BY d.c1, d.c2, d.c3, scale(d.c3)
    HAVING sum(w) <> 0),
deleted AS (DELETE FROM public.totals WHERE ctid = ANY (ARRAY(SELECT unnest(places[1:-w]) FROM difference WHERE w < 0)) RETURNING 1),
inserted AS (INSERT INTO public.totals SELECT c1, c2, c3 FROM difference, generate_series(1, w) WHERE (SELECT count(*) FROM deleted) >= 0 RETURNING 1)
SELECT pg_current_snapshot(), (SELECT count(*) FROM inserted), (SELECT count(*) FROM deleted)$_$ INTO snapshot, inserted, deleted;
    END IF;
    setting := set_config('freshet.refreshing', '', true);
    IF for_leader THEN
        SET CONSTRAINTS ALL IMMEDIATE;
    END IF;
END
