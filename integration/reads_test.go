package integration

import (
	"bytes"
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReadsAreRewrittenWhereverATableCanBeRead(t *testing.T) {
	db := newSales(t, walSite(t))
	db.exec("CREATE TABLE sink (shop text, total bigint)")
	for _, read := range []string{
		"TABLE totals", " ; TABLE totals;;", "select * from ONLY TOTALS", "SELECT * FROM ONLY (public.totals) t", `SELECT "totals".* FROM "public"."totals" *`,
		"SELECT public.totals.shop, totals.total FROM public.totals", "SELECT a, b FROM totals AS t (a, b)", `TABLE U&"tot\0061ls"`,
		"SELECT shop, b.total FROM totals a JOIN totals b USING (shop)", "(SELECT * FROM (TABLE totals) t) ORDER BY 1",
		"SELECT DISTINCT shop, (SELECT total FROM totals t WHERE t.shop = s.shop) FROM sales s",
		"WITH t AS (TABLE totals) TABLE t", "WITH RECURSIVE t AS (TABLE totals) TABLE t", "WITH totals AS (TABLE totals) TABLE totals",
		"(WITH totals AS (SELECT 'x', 1) SELECT * FROM public.totals) UNION (TABLE totals)",
		"BEGIN; DECLARE c NO SCROLL CURSOR FOR TABLE totals; FETCH ALL c",
		"COMMIT; PREPARE p (int) AS SELECT * FROM totals WHERE total > $1; EXECUTE p (0)",
		"CREATE VIEW v (a, b) AS TABLE totals; TABLE v", "CREATE TEMP TABLE c AS TABLE totals; TABLE c", "SELECT * INTO d FROM totals; TABLE d",
		"INSERT INTO sink TABLE totals RETURNING *", "UPDATE sink SET total = t.total FROM totals t WHERE t.shop = sink.shop RETURNING sink.*",
		"DELETE FROM sink USING totals WHERE totals.total = sink.total RETURNING sink.*",
		"MERGE INTO sink USING totals t ON false WHEN NOT MATCHED THEN INSERT VALUES (t.shop, t.total); TABLE sink",
	} {
		db.expect(read, currentTotals...)
	}
	db.expect("WITH totals AS (SELECT 1) TABLE totals", "1")
	db.expect("SELECT 'FROM totals', totals FROM (SELECT 1 AS totals) s -- FROM totals", "FROM totals|1")
	require.Contains(t, db.value("EXPLAIN (COSTS off) TABLE totals"), "Function Scan on pending")

	for _, statement := range []string{"COPY totals TO STDOUT", "COPY totals (shop, total) TO STDOUT", "COPY (TABLE totals) TO STDOUT"} {
		var out bytes.Buffer
		_, err := db.conn.PgConn().CopyTo(context.Background(), &out, statement+" (DELIMITER '|')")
		require.NoError(t, err)
		require.ElementsMatch(t, currentTotals, strings.Fields(out.String()))
	}
	db.exec("INSERT INTO sales VALUES ('b', 1)")
	db.expect("SELECT b FROM v WHERE a = 'b'", "6")
}

func TestErrorPositionsReferToTheClientsText(t *testing.T) {
	db := newSales(t, walSite(t))
	direct := db.direct(t, "app")
	for sql, code := range map[string]string{
		"SELECT 'é', nope FROM totals": "42703", "SELECT 'é' FROM totals a, totals b WHERE nope": "42703",
		"SELECT 'é'; SELECT * FROM totals WHERE WHERE": "42601",
	} {
		require.Equal(t, direct.fails(sql, code).Position, db.fails(sql, code).Position, sql)
	}
	db.fails("SELECT 1"+strings.Repeat("+1", 100_000)+" FROM totals", "54001")
}

func TestNamesResolveAsPostgresResolvesThem(t *testing.T) {
	db := newSales(t, walSite(t))
	db.expect("TABLE totals", currentTotals...)
	db.exec("CREATE SCHEMA other; CREATE TABLE other.totals AS SELECT 1, 2 AS b, 3 AS c")
	db.expect("SET search_path = other, public; TABLE totals", "1|2|3")
	db.exec("SELECT set_config('search_path', 'public, other', false)")
	db.expect("TABLE totals", currentTotals...)
	db.exec("CREATE TEMP VIEW totals AS SELECT 'temporary'")
	db.expect("TABLE totals", "temporary")
	db.exec("DROP VIEW totals")

	for _, name := range []string{"money", "real", "\"Größe\"", strings.Repeat("n", 70)} {
		db.stream(name, "SELECT count(*) FROM sales")
		db.exec("INSERT INTO sales VALUES ('n', 0)")
		db.agrees(name, "SELECT count(*) FROM sales")
	}
	db.exec("SET freshet.on_fallback = 'recompute'; ALTER TABLE totals RENAME TO moved")
	db.agrees("moved", salesQuery)
}

func TestPreparedStatementsOutliveDDL(t *testing.T) {
	db := walSite(t).newDatabase(t)
	total := func() (sum int64) {
		require.NoError(t, db.conn.QueryRow(context.Background(), "SELECT total FROM totals WHERE shop = $1", "a").Scan(&sum))
		return sum
	}
	db.exec(salesTable + "; CREATE TABLE totals AS " + salesQuery)
	require.EqualValues(t, 3, total())
	db.exec("DROP TABLE totals")
	for _, want := range []int64{13, 23} {
		db.stream("totals", salesQuery)
		db.exec("INSERT INTO sales VALUES ('a', 10)")
		require.Equal(t, want, total())
		db.exec("ALTER STREAM TABLE totals SET (materialized_only = true)")
		require.Equal(t, want-10, total())
		db.exec("ALTER STREAM TABLE totals RESET (materialized_only)")
		require.Equal(t, want, total())
		db.exec("DROP STREAM TABLE totals")
	}
	db.exec("CREATE TABLE totals AS SELECT 'a' AS shop, 99::bigint AS total")
	require.EqualValues(t, 99, total())
}

func TestSessionSettingsChooseWhatAReadGives(t *testing.T) {
	db := newSales(t, walSite(t))
	stored := []string{"a|3", "b|5"}
	db.expect("SET freshet.max_staleness = 'infinity'; TABLE totals", stored...)
	db.expect("SET freshet.max_staleness = '1 hour'; TABLE totals", stored...)
	db.expect("SET freshet.max_staleness = '1ms'; TABLE totals", currentTotals...)
	db.fails("SET freshet.max_staleness = 'soon'; TABLE totals", "22023")

	// WAL holds nothing of an open transaction.
	db.exec("BEGIN; DELETE FROM sales WHERE shop = 'c'")
	db.expect("SET LOCAL freshet.on_fallback = 'recompute'; TABLE totals", "a|13", "b|5")
	db.expect("SET LOCAL freshet.on_fallback = 'stale'; TABLE totals", stored...)
	require.Contains(t, db.notices[len(db.notices)-1], "has written to a source")
	db.fails("SET LOCAL freshet.on_fallback = 'error'; TABLE totals", "55000")

	db.expect("BEGIN; CREATE TABLE unrelated AS SELECT 1; TABLE totals", currentTotals...)
	db.exec("ROLLBACK")
}

func TestTriggerCaptureSeesTheReadersOwnWrites(t *testing.T) {
	db := newSales(t, triggerSite(t))
	db.exec("BEGIN; DELETE FROM sales WHERE shop = 'c'; DECLARE early CURSOR FOR TABLE totals; SAVEPOINT s; DELETE FROM sales WHERE shop = 'b'")
	db.expect("TABLE totals", "a|13")
	db.expect("FETCH ALL early", "a|13", "b|5")
	db.expect("ROLLBACK TO s; TABLE totals", "a|13", "b|5")
	db.exec("ROLLBACK")
}

func TestOldSnapshotsReadTheirOwnMoment(t *testing.T) {
	eachCapture(t, func(t *testing.T, db *database) {
		db.exec(salesTable)
		db.stream("totals", salesQuery)
		other := db.proxied(t, "app")
		for _, level := range []string{"REPEATABLE READ", "SERIALIZABLE"} {
			other.exec("INSERT INTO sales VALUES ('a', 1)")
			before := other.rows("TABLE totals")
			db.expect("BEGIN ISOLATION LEVEL "+level+"; TABLE totals", before...)
			other.exec("INSERT INTO sales VALUES ('b', 1)")
			other.exec("REFRESH STREAM TABLE totals")
			db.expect("SET LOCAL freshet.on_fallback = 'recompute'; TABLE totals", before...)
			db.exec("COMMIT")
		}

		// A cursor computes its delta at the first FETCH, long after a refresh has consumed it.
		other.exec("INSERT INTO sales VALUES ('c', 1)")
		db.exec("BEGIN; DECLARE late CURSOR FOR TABLE totals")
		before := other.rows(salesQuery)
		other.exec("DELETE FROM sales")
		other.exec("REFRESH STREAM TABLE totals")
		other.exec("SELECT pg_sleep(1.6)") // three rounds of trimming, which must leave the rows alone
		db.expect("FETCH ALL late", before...)
		db.exec("COMMIT")
	})
}

func TestAReadDoesNotJoinItsChangesToATableTruncatedMeanwhile(t *testing.T) {
	eachCapture(t, func(t *testing.T, db *database) {
		db.exec("CREATE TABLE a AS SELECT 1 AS n; CREATE TABLE b AS SELECT generate_series(1, 2) AS n")
		db.stream("pairs", "SELECT n FROM a JOIN b USING (n)")
		db.exec("INSERT INTO a VALUES (2); SELECT pg_advisory_lock(1)")
		reader := db.proxied(t, "app")
		reader.exec("SET freshet.on_fallback = 'recompute'")
		counted := make(chan string)
		go func() { counted <- reader.value("SELECT (SELECT count(*) FROM pairs) FROM pg_advisory_lock(1)") }()
		db.await("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND usename = user AND wait_event = 'advisory'", "1")
		db.exec("TRUNCATE b")
		db.exec("SELECT pg_advisory_unlock(1)")
		require.Equal(t, "0", <-counted)
	})
}

func TestSerializableReadsConflictWithWritesToSources(t *testing.T) {
	eachCapture(t, func(t *testing.T, db *database) {
		db.exec(salesTable)
		db.stream("totals", salesQuery)
		other := db.proxied(t, "app")
		db.exec("BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE totals")
		other.exec("BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE totals")
		db.exec("INSERT INTO sales VALUES ('a', 1); COMMIT")
		other.fails("INSERT INTO sales VALUES ('a', 1); COMMIT", "40001")
	})
}

func TestTheReadersSettingsDoNotLeakIntoTheResult(t *testing.T) {
	eachCapture(t, func(t *testing.T, db *database) {
		db.exec("CREATE TABLE events (at timestamptz); SET timezone = 'Asia/Kolkata'; SET datestyle = 'German'")
		db.stream("daily", "SELECT date_trunc('day', at)::text AS day, count(*) FROM events WHERE at > '03.02.2026' GROUP BY 1")
		reader := db.proxied(t, "app")
		reader.exec("SET timezone = 'America/Lima'; SET search_path = ''; SET standard_conforming_strings = off; SET client_encoding = 'LATIN1'")
		reader.exec("INSERT INTO public.events VALUES ('2026-02-10 20:00+00'), ('2026-01-10')")
		reader.expect("SELECT *, 'it\\'s \xe9' FROM public.daily", "11.02.2026 00:00:00 IST|1|it's \xe9")
	})
}

func TestEncodingsWhoseCharactersHoldASCIIBytes(t *testing.T) {
	db := newSales(t, walSite(t))
	direct := db.direct(t, "app")
	// But for EUC_JP, the first character ends in the byte of a backslash, and the second in that of a capital or a digit.
	for encoding, characters := range map[string][2]string{
		"SJIS": {"\x95\\", "\x83A"}, "BIG5": {"\xb3\\", "\xa4A"}, "GB18030": {"\x81\\", "\x81\x30\x81\x30"}, "EUC_JP": {"\xc9\xbd", "\x8f\xb0\xa1"},
	} {
		slash, other := characters[0], characters[1]
		db.exec("SET client_encoding = " + encoding)
		direct.exec("SET client_encoding = " + encoding)
		db.expect("SELECT E'"+slash+"', total AS "+slash+" FROM totals WHERE shop = 'a'", slash+"|13")
		wrong := "SELECT '" + slash + other + "' FROM totals WHERE nope"
		require.Equal(t, direct.fails(wrong, "42703").Position, db.fails(wrong, "42703").Position, encoding)

		db.stream(slash+other+" ("+other+")", "SELECT count(*) FROM sales WHERE shop <> E'"+slash+"'")
		db.exec("INSERT INTO sales VALUES ('n', 0)")
		db.agrees("totals", salesQuery)
		require.Equal(t, db.rows("SELECT count(*) FROM sales"), db.rows("SELECT "+other+" FROM "+slash+other))
		db.exec("DROP STREAM TABLE " + slash + other)
	}
}

func TestReadsUseTheTablesIndexes(t *testing.T) {
	db := walSite(t).newDatabase(t)
	db.exec("CREATE TABLE points AS SELECT n AS id, n * 7 % 10007 AS v FROM generate_series(1, 50000) n")
	db.stream("copied", "TABLE points")
	db.exec("CREATE INDEX ON copied (v); CREATE INDEX ON copied (id); UPDATE points SET v = -1 WHERE id = 9")
	for _, read := range []string{
		"SELECT * FROM copied ORDER BY v LIMIT 1", "SELECT * FROM copied WHERE id = 9",
		"SELECT c.* FROM (SELECT 9 AS id OFFSET 0) one JOIN copied c USING (id)",
	} {
		db.expect(read, "9|-1")
		require.NotContains(t, db.value("EXPLAIN "+read), "Seq Scan", read)
	}
}

func TestAScanOfALargeTableHidesExactlyTheChangedRows(t *testing.T) {
	db := triggerSite(t).newDatabase(t)
	db.exec("CREATE TABLE points AS SELECT n AS id, n AS v FROM generate_series(1, 30000) n")
	db.stream("copied", "TABLE points")
	require.Contains(t, db.value("EXPLAIN TABLE copied"), "hashtid")
	for _, change := range []string{"", "INSERT INTO points VALUES (0, 0)", "UPDATE points SET v = -v WHERE id % 300 = 0", "DELETE FROM points WHERE id % 3 > 0"} {
		db.exec(change)
		db.agrees("copied", "TABLE points")
	}
}
