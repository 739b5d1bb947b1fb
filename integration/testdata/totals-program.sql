-- t1_b2_changes
#variable_conflict use_column
DECLARE
    whole boolean;
    unseen CONSTANT xid8 := pg_snapshot_xmax(frontier);
    running CONSTANT xid8[] := string_to_array(split_part(frontier::text, ':', 3), ',');
BEGIN
    SELECT array_agg(ROW(c5, c7, w)::freshet_internal.t1_b2_row10), bool_or(marked) FROM (
        SELECT c5, c7, sum(w::int) AS w, bool_or(w = 0) AS marked
        FROM (
            SELECT a2 AS c5, a3 AS c7, w FROM freshet_private.s2_buffer
            WHERE (xid >= unseen OR xid = ANY (running)) AND pg_visible_in_snapshot(xid, snapshot)) d
        GROUP BY d.c5, d.c7
        HAVING sum(w::int) <> 0 OR bool_or(w = 0)) q
    INTO changes9, unsent;
    IF unsent THEN
        RAISE '% was truncated or altered, or lost a partition', $_$public.orders$_$ USING ERRCODE = 'FR003';
    END IF;
    SELECT array_agg(ROW(c4, c6, w)::freshet_internal.t1_b2_row13), bool_or(marked) FROM (
        SELECT c4, c6, sum(w::int) AS w, bool_or(w = 0) AS marked
        FROM (
            SELECT a1 AS c4, a2 AS c6, w FROM freshet_private.s1_buffer
            WHERE (xid >= unseen OR xid = ANY (running)) AND pg_visible_in_snapshot(xid, snapshot)) d
        GROUP BY d.c4, d.c6
        HAVING sum(w::int) <> 0 OR bool_or(w = 0)) q
    INTO changes12, unsent;
    IF unsent THEN
        RAISE '% was truncated or altered, or lost a partition', $_$public.customers$_$ USING ERRCODE = 'FR003';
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
    changes9 freshet_internal.t1_b2_row10[];
    changes12 freshet_internal.t1_b2_row13[];
    hide21 tid[];
    add22 freshet_internal.t1_b2_state_20[];
    gone23 freshet_internal.t1_b2_state_20[];
    keys25 freshet_internal.t1_b2_row24[];
    joined31 freshet_internal.t1_b2_row30[];
    hide42 tid[];
    add43 freshet_internal.t1_b2_state_41[];
    gone44 freshet_internal.t1_b2_state_41[];
    keys46 freshet_internal.t1_b2_row45[];
    delta52 freshet_internal.t1_b2_row51[];
    hide53 tid[];
    add54 freshet_internal.t1_b2_result[];
BEGIN
    fetched := freshet_internal.t1_b2_changes(frontier, snapshot, bulk, slice);
    IF fetched.changes9 IS NOT NULL THEN
        changes9 := fetched.changes9;
        changes := changes + cardinality(changes9);
    END IF;
    IF fetched.changes12 IS NOT NULL THEN
        changes12 := fetched.changes12;
        changes := changes + cardinality(changes12);
    END IF;
    IF changes9 IS NOT NULL THEN
        setting := freshet_internal.allow_scans('off');
        setting := freshet_internal.plan_afresh(coalesce(cardinality(changes9), 0) > 20000);
        WITH change AS MATERIALIZED (
            SELECT c5, sum(w::int) AS c16, coalesce(sum(w::int) FILTER (WHERE c7 IS DISTINCT FROM NULL), 0) AS c17, sum(CASE w WHEN 1 THEN c7::numeric WHEN -1 THEN -c7::numeric ELSE c7::numeric * w END) AS c18, sum(CASE w WHEN 1 THEN c7::numeric WHEN -1 THEN -c7::numeric ELSE c7::numeric * w END) = 'NaN' AS c19
            FROM (SELECT c5, c7, w FROM unnest(changes9)) d
            GROUP BY c5),
        former AS MATERIALIZED (SELECT ctid, * FROM freshet_internal.t1_b2_state_20 s WHERE hash_record_extended(ROW(c5), 0) = ANY (ARRAY(SELECT hash_record_extended(ROW(c5), 0) FROM change)))
        SELECT array_agg(ROW(c5, c16, c17, c18)::freshet_internal.t1_b2_state_20) FILTER (WHERE kept),
               array_agg(place) FILTER (WHERE kept) || array_agg(place) FILTER (WHERE NOT kept),
               (SELECT array_agg(ROW(c5, c16, c17, c18)::freshet_internal.t1_b2_state_20) FROM former),
               array_agg(ROW(c5, 1)::freshet_internal.t1_b2_row24) FILTER (WHERE kept AND alarmed)
        FROM (
            SELECT c5, sum(c16) AS c16, sum(c17) AS c17, sum(c18) AS c18, bool_or(c19) OR false AS alarmed, min(place) AS place, sum(c16) <> 0 AS kept
            FROM (SELECT NULL::tid AS place, * FROM change UNION ALL SELECT ctid, c5, c16, c17, c18, NULL FROM former) q
            GROUP BY c5) merged
        INTO add22, hide21, gone23, keys25;
        setting := freshet_internal.allow_scans('on');
        IF keys25 IS NOT NULL THEN
            setting := freshet_internal.plan_afresh(coalesce(cardinality(add22), 0) + coalesce(cardinality(keys25), 0) > 1000);
            WITH source_8 AS NOT MATERIALIZED (SELECT "customer" AS c5, "amount" AS c7 FROM public.orders)
            SELECT array_agg(ROW(q.*)::freshet_internal.t1_b2_state_20) FROM (
                SELECT * FROM unnest(add22) s WHERE NOT EXISTS (SELECT FROM unnest(keys25) k WHERE hash_record_extended(ROW(k.c5), 0) = hash_record_extended(ROW(s.c5), 0) AND record_eq(ROW(k.c5), ROW(s.c5)))
                UNION ALL SELECT c5, count(*) AS c16, count(c7) AS c17, sum(c7) AS c18
                FROM (
                    SELECT i.* FROM (SELECT DISTINCT c5 FROM unnest(keys25)) k, source_8 i WHERE k.c5 = i.c5
                    UNION ALL SELECT * FROM source_8 i WHERE EXISTS (SELECT FROM unnest(keys25) WHERE c5 IS NOT DISTINCT FROM NULL) AND (c5 IS NOT DISTINCT FROM NULL) AND EXISTS (SELECT FROM unnest(keys25) k WHERE hash_record_extended(ROW(k.c5), 0) = hash_record_extended(ROW(i.c5), 0) AND record_eq(ROW(k.c5), ROW(i.c5)))) i
                GROUP BY c5) q
            INTO add22;
        END IF;
    END IF;
    IF gone23 IS NOT NULL OR add22 IS NOT NULL THEN
        setting := freshet_internal.plan_afresh(coalesce(cardinality(gone23), 0) + coalesce(cardinality(add22), 0) > 20000);
        WITH source_11 AS NOT MATERIALIZED (SELECT "id" AS c4, "region" AS c6 FROM public.customers)
        SELECT joined31 || array_agg(ROW(q.*)::freshet_internal.t1_b2_row30) FROM (
            SELECT c14, c15, c6, d.w
            FROM (
                SELECT c5, coalesce(c16, 0)::bigint AS c14, CASE WHEN c17::bigint > 0 THEN c18 END::numeric(1000,2) AS c15, -1::bigint AS w
                FROM unnest(gone23) s
                UNION ALL SELECT c5, coalesce(c16, 0)::bigint AS c14, CASE WHEN c17::bigint > 0 THEN c18 END::numeric(1000,2) AS c15, 1
                FROM unnest(add22) s) d, source_11
            WHERE (c4 = c5)) q
        INTO joined31;
    END IF;
    IF changes12 IS NOT NULL THEN
        setting := freshet_internal.plan_afresh(coalesce(cardinality(changes12), 0) > 20000);
        WITH former_28 AS NOT MATERIALIZED (SELECT * FROM freshet_internal.t1_b2_state_20),
        former_29 AS NOT MATERIALIZED (
            SELECT c5, coalesce(c16, 0)::bigint AS c14, CASE WHEN c17::bigint > 0 THEN c18 END::numeric(1000,2) AS c15
            FROM former_28)
        SELECT joined31 || array_agg(ROW(q.*)::freshet_internal.t1_b2_row30) FROM (
            SELECT c14, c15, c6, d.w
            FROM (SELECT c4, c6, w FROM unnest(changes12)) d, former_29
            WHERE (c4 = c5)) q
        INTO joined31;
    END IF;
    IF joined31 IS NOT NULL THEN
        setting := freshet_internal.allow_scans('off');
        setting := freshet_internal.plan_afresh(coalesce(cardinality(joined31), 0) > 20000);
        WITH change AS MATERIALIZED (
            SELECT c6, sum(w::int) AS c35, coalesce(sum(w::int) FILTER (WHERE c14 IS DISTINCT FROM NULL), 0) AS c36, sum(CASE w WHEN 1 THEN c14::numeric WHEN -1 THEN -c14::numeric ELSE c14::numeric * w END) AS c37, coalesce(sum(w::int) FILTER (WHERE c15 IS DISTINCT FROM NULL), 0) AS c38, sum(CASE w WHEN 1 THEN c15::numeric WHEN -1 THEN -c15::numeric ELSE c15::numeric * w END) AS c39, sum(CASE w WHEN 1 THEN c15::numeric WHEN -1 THEN -c15::numeric ELSE c15::numeric * w END) = 'NaN' AS c40
            FROM (
                SELECT c6, c14, c15, w
                FROM (SELECT c14, c15, c6, w FROM unnest(joined31)) d) d
            GROUP BY c6),
        former AS MATERIALIZED (SELECT ctid, * FROM freshet_internal.t1_b2_state_41 s WHERE hash_record_extended(ROW(c6), 0) = ANY (ARRAY(SELECT hash_record_extended(ROW(c6), 0) FROM change)))
        SELECT array_agg(ROW(c6, c35, c36, c37, c38, c39)::freshet_internal.t1_b2_state_41) FILTER (WHERE kept),
               array_agg(place) FILTER (WHERE kept) || array_agg(place) FILTER (WHERE NOT kept),
               (SELECT array_agg(ROW(c6, c35, c36, c37, c38, c39)::freshet_internal.t1_b2_state_41) FROM former),
               array_agg(ROW(c6, 1)::freshet_internal.t1_b2_row45) FILTER (WHERE kept AND alarmed)
        FROM (
            SELECT c6, sum(c35) AS c35, sum(c36) AS c36, sum(c37) AS c37, sum(c38) AS c38, sum(c39) AS c39, bool_or(c40) OR false AS alarmed, min(place) AS place, sum(c35) <> 0 AS kept
            FROM (SELECT NULL::tid AS place, * FROM change UNION ALL SELECT ctid, c6, c35, c36, c37, c38, c39, NULL FROM former) q
            GROUP BY c6) merged
        INTO add43, hide42, gone44, keys46;
        setting := freshet_internal.allow_scans('on');
        IF keys46 IS NOT NULL THEN
            setting := freshet_internal.plan_afresh(coalesce(cardinality(add22), 0) + coalesce(cardinality(add43), 0) + coalesce(cardinality(keys46), 0) > 1000);
            WITH state_20 AS NOT MATERIALIZED (
                SELECT c5, c16, c17, c18
                FROM (SELECT ctid, c5, c16, c17, c18 FROM freshet_internal.t1_b2_state_20
                      UNION ALL (SELECT NULL::tid, c5, c16, c17, c18 FROM unnest(add22) OFFSET 0)) u
                WHERE ctid IS NULL OR ctid NOT IN (SELECT unnest((SELECT array_remove(hide21, NULL))))),
            grouped_26 AS NOT MATERIALIZED (
                SELECT c5, coalesce(c16, 0)::bigint AS c14, CASE WHEN c17::bigint > 0 THEN c18 END::numeric(1000,2) AS c15
                FROM state_20),
            source_11 AS NOT MATERIALIZED (SELECT "id" AS c4, "region" AS c6 FROM public.customers),
            join_27 AS NOT MATERIALIZED (
                SELECT c14, c15, c6
                FROM grouped_26, source_11
                WHERE (c4 = c5)),
            project_34 AS NOT MATERIALIZED (
                SELECT c6, c14, c15
                FROM join_27)
            SELECT array_agg(ROW(q.*)::freshet_internal.t1_b2_state_41) FROM (
                SELECT * FROM unnest(add43) s WHERE NOT EXISTS (SELECT FROM unnest(keys46) k WHERE hash_record_extended(ROW(k.c6), 0) = hash_record_extended(ROW(s.c6), 0) AND record_eq(ROW(k.c6), ROW(s.c6)))
                UNION ALL SELECT c6, count(*) AS c35, count(c14) AS c36, sum(c14) AS c37, count(c15) AS c38, sum(c15) AS c39
                FROM (
                    SELECT i.* FROM (SELECT DISTINCT c6 FROM unnest(keys46)) k, project_34 i WHERE k.c6 = i.c6
                    UNION ALL SELECT * FROM project_34 i WHERE EXISTS (SELECT FROM unnest(keys46) WHERE c6 IS NOT DISTINCT FROM NULL) AND (c6 IS NOT DISTINCT FROM NULL) AND EXISTS (SELECT FROM unnest(keys46) k WHERE hash_record_extended(ROW(k.c6), 0) = hash_record_extended(ROW(i.c6), 0) AND record_eq(ROW(k.c6), ROW(i.c6)))) i
                GROUP BY c6) q
            INTO add43;
        END IF;
    END IF;
    IF gone44 IS NOT NULL OR add43 IS NOT NULL THEN
        setting := freshet_internal.plan_afresh(coalesce(cardinality(gone44), 0) + coalesce(cardinality(add43), 0) > 20000);
        SELECT array_agg(ROW(q.*)::freshet_internal.t1_b2_row51) FROM (
            SELECT c1, c2, c3, sum(w::int) AS w
            FROM (
                SELECT c6 AS c1, c48 AS c2, c33 AS c3, w
                FROM (
                    SELECT c6, COALESCE(c32, 0)::bigint AS c48, c33, w
                    FROM (
                        SELECT c6, CASE WHEN c36::bigint > 0 THEN c37 END AS c32, CASE WHEN c38::bigint > 0 THEN c39 END AS c33, -1::bigint AS w
                        FROM unnest(gone44) s
                        UNION ALL SELECT c6, CASE WHEN c36::bigint > 0 THEN c37 END AS c32, CASE WHEN c38::bigint > 0 THEN c39 END AS c33, 1
                        FROM unnest(add43) s) d) d) d
            GROUP BY d.c1, d.c2, d.c3, scale(d.c3)
            HAVING sum(w::int) <> 0) q
        INTO delta52;
    END IF;
    IF delta52 IS NOT NULL THEN
        setting := freshet_internal.plan_afresh(false);
        setting := freshet_internal.allow_scans('off');
        SELECT (SELECT array_agg(found.ctid)
                FROM unnest(delta52) d,
                     LATERAL (SELECT ctid FROM (SELECT ctid, "region" AS c1, "count" AS c2, "sum" AS c3 FROM public.totals) s WHERE hash_record_extended(ROW(s.c1, s.c2, s.c3), 0) = hash_record_extended(ROW(d.c1, d.c2, d.c3), 0) AND record_eq(ROW(s.c1, s.c2, s.c3, scale(s.c3)), ROW(d.c1, d.c2, d.c3, scale(d.c3))) LIMIT -d.w) found
                WHERE d.w < 0),
               (SELECT array_agg(ROW(c1, c2, c3)::freshet_internal.t1_b2_result) FROM (SELECT *, generate_series(1, w) FROM unnest(delta52) WHERE w > 0) r),
               (SELECT -sum(w) FROM unnest(delta52) WHERE w < 0)
        INTO hide53, add54, expected;
        setting := freshet_internal.allow_scans('on');
        IF cardinality(hide53) IS DISTINCT FROM expected THEN
            RAISE 'a row to be deleted is not among the stored rows' USING ERRCODE = 'data_corrupted';
        END IF;
    END IF;
    setting := freshet_internal.plan_afresh(false);
    RETURN ROW(snapshot, changes, false, hide53, add54, hide21, add22, hide42, add43)::freshet_internal.t1_b2_change;
END

-- t1_b2_index
#variable_conflict use_column
DECLARE
    
BEGIN
    CREATE INDEX IF NOT EXISTS freshet_1_rows ON public.totals (hash_record_extended(ROW("region", "count", "sum"), 0));
    ANALYZE public.totals;
    CREATE INDEX IF NOT EXISTS t1_b2_state_20_1 ON freshet_internal.t1_b2_state_20 (hash_record_extended(ROW(c5), 0));
    CREATE INDEX IF NOT EXISTS t1_b2_state_20_2 ON freshet_internal.t1_b2_state_20 (c5);
    ANALYZE freshet_internal.t1_b2_state_20;
    CREATE INDEX IF NOT EXISTS t1_b2_state_41_1 ON freshet_internal.t1_b2_state_41 (hash_record_extended(ROW(c6), 0));
    ANALYZE freshet_internal.t1_b2_state_41;
END

-- t1_b2_load_state_20
#variable_conflict use_column
DECLARE
    
BEGIN
    PERFORM set_config('work_mem', '32MB', true), set_config('jit', NULL, true);
    RETURN QUERY EXECUTE $_$WITH source_8 AS NOT MATERIALIZED (SELECT "customer" AS c5, "amount" AS c7 FROM public.orders),
state_20 AS NOT MATERIALIZED (
    SELECT c5, count(*) AS c16, count(c7) AS c17, sum(c7) AS c18
    FROM source_8
    GROUP BY c5)
SELECT c5::integer, c16::bigint, c17::bigint, c18::numeric FROM state_20$_$;
END

-- t1_b2_query
#variable_conflict use_column
DECLARE
    
BEGIN
    PERFORM set_config('work_mem', NULL, true), set_config('jit', NULL, true);
    RETURN QUERY EXECUTE $_$SELECT c1::text, c2::bigint, c3::numeric FROM "stream table"."public.totals" q (c1, c2, c3)$_$;
END

-- t1_b2_refresh
#variable_conflict use_column
DECLARE
    change freshet_internal.t1_b2_change;
    setting text;
    paired int;
    updated int;
BEGIN
    setting := set_config('freshet.refreshing', $_$public.totals$_$::regclass::oid::text, true);
    stateless := way = 'query' AND true;
    IF way IN ('query', 'load') THEN
        SET LOCAL random_page_cost TO DEFAULT;
        SET LOCAL work_mem = '32MB';
    END IF;
    IF way IN ('delta', 'range') THEN
        SELECT * FROM freshet_internal.t1_b2_delta(freshet_internal.fenced_frontier(1), way = 'range', NULL) INTO change;
        snapshot := change.snapshot;
        changes := change.changes;
        ranged := change.ranged;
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
        IF change.hide21 IS NOT NULL OR change.add22 IS NOT NULL THEN
            paired := coalesce(cardinality(change.add22), 0);
            setting := freshet_internal.allow_scans('off');
            UPDATE freshet_internal.t1_b2_state_20 s SET (c5, c16, c17, c18) = ROW(a.c5, a.c16, a.c17, a.c18) FROM unnest(change.hide21[:paired], change.add22) a (place, c5, c16, c17, c18) WHERE s.ctid = place;
            GET DIAGNOSTICS updated = ROW_COUNT;
            IF cardinality(change.hide21) > paired THEN
                DELETE FROM freshet_internal.t1_b2_state_20 WHERE ctid = ANY (ARRAY(SELECT unnest(change.hide21[paired + 1:])));
            END IF;
            setting := freshet_internal.allow_scans('on');
            IF updated < paired THEN
                INSERT INTO freshet_internal.t1_b2_state_20 SELECT c5, c16, c17, c18 FROM unnest(change.hide21[:paired], change.add22) a (place, c5, c16, c17, c18) WHERE place IS NULL;
            END IF;
        END IF;
        IF change.hide42 IS NOT NULL OR change.add43 IS NOT NULL THEN
            paired := coalesce(cardinality(change.add43), 0);
            setting := freshet_internal.allow_scans('off');
            UPDATE freshet_internal.t1_b2_state_41 s SET (c6, c35, c36, c37, c38, c39) = ROW(a.c6, a.c35, a.c36, a.c37, a.c38, a.c39) FROM unnest(change.hide42[:paired], change.add43) a (place, c6, c35, c36, c37, c38, c39) WHERE s.ctid = place;
            GET DIAGNOSTICS updated = ROW_COUNT;
            IF cardinality(change.hide42) > paired THEN
                DELETE FROM freshet_internal.t1_b2_state_41 WHERE ctid = ANY (ARRAY(SELECT unnest(change.hide42[paired + 1:])));
            END IF;
            setting := freshet_internal.allow_scans('on');
            IF updated < paired THEN
                INSERT INTO freshet_internal.t1_b2_state_41 SELECT c6, c35, c36, c37, c38, c39 FROM unnest(change.hide42[:paired], change.add43) a (place, c6, c35, c36, c37, c38, c39) WHERE place IS NULL;
            END IF;
        END IF;
    ELSIF way = 'query' THEN
        EXECUTE $_$
WITH difference AS MATERIALIZED (
    SELECT c1, c2, c3, sum(w::int) AS w, min(place) AS place
    FROM (SELECT c1, c2, c3, 1 AS w, NULL::tid AS place FROM freshet_internal.t1_b2_query() q
          UNION ALL SELECT c1, c2, c3, -1, ctid FROM (SELECT ctid, "region" AS c1, "count" AS c2, "sum" AS c3 FROM public.totals) s) d
    GROUP BY d.c1, d.c2, d.c3, scale(d.c3)
    HAVING sum(w::int) <> 0),
deleted AS (DELETE FROM public.totals WHERE ctid = ANY (ARRAY(
    SELECT place FROM difference WHERE w = -1
    UNION ALL
    SELECT unnest((array_agg(s.ctid))[1:-d.w]) FROM (SELECT ctid, "region" AS c1, "count" AS c2, "sum" AS c3 FROM public.totals) s, difference d
    WHERE EXISTS (SELECT FROM difference WHERE w < -1) AND d.w < -1 AND hash_record_extended(ROW(s.c1, s.c2, s.c3), 0) = hash_record_extended(ROW(d.c1, d.c2, d.c3), 0) AND record_eq(ROW(s.c1, s.c2, s.c3, scale(s.c3)), ROW(d.c1, d.c2, d.c3, scale(d.c3))) GROUP BY d.place, d.w)) RETURNING 1),
inserted AS (INSERT INTO public.totals SELECT c1, c2, c3 FROM (SELECT *, generate_series(1, w) FROM difference WHERE w > 0) r WHERE (SELECT count(*) FROM deleted) >= 0 RETURNING 1)
SELECT freshet_internal.snapshot_in_step(1), (SELECT count(*) FROM inserted), (SELECT count(*) FROM deleted)$_$ INTO snapshot, inserted, deleted;
    ELSIF NOT EXISTS (SELECT FROM public.totals) THEN
        EXECUTE $_$
WITH state_20 AS MATERIALIZED (SELECT * FROM freshet_internal.t1_b2_load_state_20()),
grouped_26 AS NOT MATERIALIZED (
    SELECT c5, coalesce(c16, 0)::bigint AS c14, CASE WHEN c17::bigint > 0 THEN c18 END::numeric(1000,2) AS c15
    FROM state_20),
source_11 AS NOT MATERIALIZED (SELECT "id" AS c4, "region" AS c6 FROM public.customers),
join_27 AS NOT MATERIALIZED (
    SELECT c14, c15, c6
    FROM grouped_26, source_11
    WHERE (c4 = c5)),
project_34 AS NOT MATERIALIZED (
    SELECT c6, c14, c15
    FROM join_27),
state_41 AS MATERIALIZED (
    SELECT c6, count(*) AS c35, count(c14) AS c36, sum(c14) AS c37, count(c15) AS c38, sum(c15) AS c39
    FROM project_34
    GROUP BY c6),
grouped_47 AS NOT MATERIALIZED (
    SELECT c6, CASE WHEN c36::bigint > 0 THEN c37 END AS c32, CASE WHEN c38::bigint > 0 THEN c39 END AS c33
    FROM state_41),
project_49 AS NOT MATERIALIZED (
    SELECT c6, COALESCE(c32, 0)::bigint AS c48, c33
    FROM grouped_47),
project_50 AS NOT MATERIALIZED (
    SELECT c6 AS c1, c48 AS c2, c33 AS c3
    FROM project_49),
clear_state_20 AS (DELETE FROM freshet_internal.t1_b2_state_20),
fill_state_20 AS (INSERT INTO freshet_internal.t1_b2_state_20 SELECT * FROM state_20),
clear_state_41 AS (DELETE FROM freshet_internal.t1_b2_state_41),
fill_state_41 AS (INSERT INTO freshet_internal.t1_b2_state_41 SELECT * FROM state_41),
inserted AS (INSERT INTO public.totals SELECT * FROM project_50 RETURNING 1),
deleted AS (SELECT WHERE false)
SELECT freshet_internal.snapshot_in_step(1), (SELECT count(*) FROM inserted), (SELECT count(*) FROM deleted)$_$ INTO snapshot, inserted, deleted;
    ELSE
        EXECUTE $_$
WITH state_20 AS MATERIALIZED (SELECT * FROM freshet_internal.t1_b2_load_state_20()),
grouped_26 AS NOT MATERIALIZED (
    SELECT c5, coalesce(c16, 0)::bigint AS c14, CASE WHEN c17::bigint > 0 THEN c18 END::numeric(1000,2) AS c15
    FROM state_20),
source_11 AS NOT MATERIALIZED (SELECT "id" AS c4, "region" AS c6 FROM public.customers),
join_27 AS NOT MATERIALIZED (
    SELECT c14, c15, c6
    FROM grouped_26, source_11
    WHERE (c4 = c5)),
project_34 AS NOT MATERIALIZED (
    SELECT c6, c14, c15
    FROM join_27),
state_41 AS MATERIALIZED (
    SELECT c6, count(*) AS c35, count(c14) AS c36, sum(c14) AS c37, count(c15) AS c38, sum(c15) AS c39
    FROM project_34
    GROUP BY c6),
grouped_47 AS NOT MATERIALIZED (
    SELECT c6, CASE WHEN c36::bigint > 0 THEN c37 END AS c32, CASE WHEN c38::bigint > 0 THEN c39 END AS c33
    FROM state_41),
project_49 AS NOT MATERIALIZED (
    SELECT c6, COALESCE(c32, 0)::bigint AS c48, c33
    FROM grouped_47),
project_50 AS NOT MATERIALIZED (
    SELECT c6 AS c1, c48 AS c2, c33 AS c3
    FROM project_49),
clear_state_20 AS (DELETE FROM freshet_internal.t1_b2_state_20),
fill_state_20 AS (INSERT INTO freshet_internal.t1_b2_state_20 SELECT * FROM state_20),
clear_state_41 AS (DELETE FROM freshet_internal.t1_b2_state_41),
fill_state_41 AS (INSERT INTO freshet_internal.t1_b2_state_41 SELECT * FROM state_41),
difference AS MATERIALIZED (
    SELECT c1, c2, c3, sum(w::int) AS w, min(place) AS place
    FROM (SELECT c1, c2, c3, 1 AS w, NULL::tid AS place FROM project_50
          UNION ALL SELECT c1, c2, c3, -1, ctid FROM (SELECT ctid, "region" AS c1, "count" AS c2, "sum" AS c3 FROM public.totals) s) d
    GROUP BY d.c1, d.c2, d.c3, scale(d.c3)
    HAVING sum(w::int) <> 0),
deleted AS (DELETE FROM public.totals WHERE ctid = ANY (ARRAY(
    SELECT place FROM difference WHERE w = -1
    UNION ALL
    SELECT unnest((array_agg(s.ctid))[1:-d.w]) FROM (SELECT ctid, "region" AS c1, "count" AS c2, "sum" AS c3 FROM public.totals) s, difference d
    WHERE EXISTS (SELECT FROM difference WHERE w < -1) AND d.w < -1 AND hash_record_extended(ROW(s.c1, s.c2, s.c3), 0) = hash_record_extended(ROW(d.c1, d.c2, d.c3), 0) AND record_eq(ROW(s.c1, s.c2, s.c3, scale(s.c3)), ROW(d.c1, d.c2, d.c3, scale(d.c3))) GROUP BY d.place, d.w)) RETURNING 1),
inserted AS (INSERT INTO public.totals SELECT c1, c2, c3 FROM (SELECT *, generate_series(1, w) FROM difference WHERE w > 0) r WHERE (SELECT count(*) FROM deleted) >= 0 RETURNING 1)
SELECT freshet_internal.snapshot_in_step(1), (SELECT count(*) FROM inserted), (SELECT count(*) FROM deleted)$_$ INTO snapshot, inserted, deleted;
    END IF;
    setting := set_config('freshet.refreshing', '', true);
END
