package integration

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAFailingQueryFailsOnlyItsOwnTableAndRecovers(t *testing.T) {
	eachCapture(t, func(t *testing.T, db *database) {
		db.exec(salesTable)
		db.exec("CREATE STREAM TABLE shares" + differential + "SELECT 100 / amount AS share FROM sales")
		db.exec("CREATE STREAM TABLE totals" + differential + salesQuery)
		db.exec("INSERT INTO sales VALUES ('z', 0)")
		db.await("SELECT name, status, last_error FROM freshet.stream_tables", "shares|error|division by zero\ntotals|active|NULL")
		db.fails("SET freshet.on_fallback = 'recompute'; TABLE shares", "22012")
		db.direct(t, "app").await(oracle("totals", salesQuery), "0")

		db.exec("UPDATE sales SET amount = 4 WHERE amount = 0")
		db.expect("TABLE shares", "100", "50", "20", "25")
		db.await("SELECT status, consecutive_errors, last_error FROM freshet.stream_tables WHERE name = 'shares'", "active|0|NULL")
	})
}

func TestAQueryWithoutAPlanIsRecomputedAndSaysSo(t *testing.T) {
	db := walSite(t).newDatabase(t)
	db.exec(salesTable)
	const query = "SELECT tableoid::int <> 0 AS real, amount FROM sales"
	db.exec("CREATE STREAM TABLE odd WITH (schedule = 'manual') AS " + query)
	require.Contains(t, strings.Join(db.notices, "\n"), "maintained by recomputing")
	db.agrees("odd", query)
	db.exec("INSERT INTO sales VALUES ('c', 7); SET freshet.on_fallback = 'recompute'")
	db.agrees("odd", query)
	db.exec("REFRESH STREAM TABLE odd")
	db.expect("SELECT action, rows_inserted, rows_deleted FROM freshet.refresh_history", "initial|3|0", "full|1|0")
	db.fails("ALTER STREAM TABLE odd SET (refresh_mode = 'differential')", "0A000")

	db.exec("CREATE STREAM TABLE dice WITH (materialized_only = true, schedule = '50ms') AS SELECT random()")
	db.await("SELECT random <> "+db.value("TABLE dice")+" FROM dice", "t")
}

func TestARecomputeWritesOnlyTheRowsThatDiffer(t *testing.T) {
	db := triggerSite(t).newDatabase(t)
	db.exec(`CREATE TABLE marks AS SELECT n, (n % 3)::numeric AS mark, '{}'::json AS note FROM generate_series(1, 12) n`)
	db.stream("copied", "SELECT mark, note FROM marks")
	db.exec("DELETE FROM marks WHERE n IN (3, 6, 9, 1); UPDATE marks SET mark = 2.0 WHERE n IN (2, 5)")
	db.exec("REFRESH STREAM TABLE copied FULL")
	db.direct(t, "app").agrees("copied", "SELECT mark, note FROM marks")
	db.expect("SELECT rows_inserted, rows_deleted FROM freshet.refresh_history WHERE action = 'full'", "2|6")

	const latest = "SELECT action, rows_inserted, rows_deleted FROM freshet.refresh_history WHERE reason LIKE 'changed in%' ORDER BY started_at DESC LIMIT 1"
	db.exec("UPDATE marks SET mark = 1.00 WHERE n IN (4, 7); DELETE FROM marks WHERE n = 8; REFRESH STREAM TABLE copied")
	db.expect(latest, "full|2|3")
	db.exec("CREATE OR REPLACE STREAM TABLE copied AS SELECT mark, note FROM marks WHERE n <> 2")
	db.expect(latest, "full|0|1")
	db.direct(t, "app").agrees("copied", "SELECT mark, note FROM marks WHERE n <> 2")
}

func TestSchedulesAndSuspension(t *testing.T) {
	db := triggerSite(t).newDatabase(t)
	db.exec(salesTable)
	db.exec("CREATE STREAM TABLE totals WITH (materialized_only = true, schedule = '50ms') AS " + salesQuery + " WITH NO DATA")
	db.await("TABLE totals", "a|3\nb|5")
	db.exec("ALTER STREAM TABLE totals SUSPEND")
	db.exec("CREATE STREAM TABLE witness WITH (materialized_only = true, schedule = '200ms') AS " + salesQuery)
	db.exec("INSERT INTO sales VALUES ('b', 1)")
	db.await("TABLE witness", "a|3\nb|6")
	db.expect("SELECT status, pending_changes, staleness > '0' FROM freshet.stream_tables WHERE name = 'totals'", "suspended|1|t")
	db.exec("ALTER STREAM TABLE totals RESUME")
	db.await("TABLE totals", "a|3\nb|6")
	for _, schedule := range []string{"1h30m", "5 Minutes", "1 day 2 hours 3 minutes", "*/5 0-6,22 * JAN-mar mon", "@daily", "calculated", " manual "} {
		db.exec("ALTER STREAM TABLE totals SET (schedule = '" + schedule + "')")
	}

	// A real-time table is refreshed ahead of its schedule while it is read.
	db.exec("CREATE STREAM TABLE hourly WITH (schedule = '1h') AS " + salesQuery)
	db.exec("INSERT INTO sales VALUES ('b', 1)")
	db.await("SELECT pending_changes FROM freshet.stream_tables, hourly WHERE name = 'hourly' LIMIT 1", "0")
}

func TestChangesThatSendNoRowsEndInARebuild(t *testing.T) {
	const query = "SELECT mood::text, doubled(n) AS n FROM visible"
	eachCapture(t, func(t *testing.T, db *database) {
		db.exec(`CREATE TYPE mood AS ENUM ('sad', 'fine'); CREATE TABLE notes (mood mood, n int PRIMARY KEY);
			CREATE VIEW visible AS TABLE notes; CREATE FUNCTION doubled(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 * 2';
			INSERT INTO notes VALUES ('sad', 1), ('fine', 2)`)
		db.stream("shown", query)
		for _, change := range []string{
			"CREATE OR REPLACE VIEW visible AS SELECT * FROM notes WHERE n > 1",
			"CREATE OR REPLACE FUNCTION doubled(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 * 3'",
			"UPDATE notes SET n = n + 10; ALTER TYPE mood RENAME VALUE 'fine' TO 'well'",
			"ALTER TABLE notes REPLICA IDENTITY DEFAULT, DISABLE TRIGGER USER; UPDATE notes SET n = n + 10",
			"ALTER TABLE notes RENAME n TO m; UPDATE notes SET m = m + 10",
			"ALTER TABLE notes ADD g int GENERATED ALWAYS AS (m + 1) STORED; UPDATE notes SET m = m + 10",
			"CREATE TABLE child () INHERITS (notes); INSERT INTO child VALUES ('sad', 500)",
		} {
			db.exec(change + "; SET freshet.on_fallback = 'recompute'")
			db.agrees("shown", query)
			db.exec("RESET freshet.on_fallback")
			eventually(t, "the fast path is back after "+change, func() bool {
				return db.try("REFRESH STREAM TABLE shown") == nil && db.try("TABLE shown") == nil
			})
			db.exec("UPDATE visible SET n = n + 100")
			db.agrees("shown", query)
		}
	})
}

func TestALostSlotEndsInARebuild(t *testing.T) {
	site := ownSite(t, "wal_level=logical")
	db := newSales(t, site)
	service := db.direct(t, "service")
	slot := service.value("SELECT slot_name FROM pg_replication_slots")
	for _, sabotage := range []string{
		"SELECT pg_drop_replication_slot('" + slot + "')",
		"SELECT pg_replication_slot_advance('" + slot + "', pg_current_wal_lsn())",
		"DROP PUBLICATION freshet",
	} {
		require.NoError(t, site.stopNode(syscall.SIGTERM))
		service.await("SELECT active FROM pg_replication_slots", "f")
		service.exec("INSERT INTO sales VALUES ('b', 1)")
		service.fails("SET freshet.max_wait = '20ms'; SELECT * FROM freshet.live(NULL::totals)", "55000")
		service.exec(sabotage)
		service.exec("INSERT INTO sales VALUES ('b', 1)")
		require.NoError(t, site.startNode())

		reader := db.proxied(t, "app")
		reader.expect("SET freshet.on_fallback = 'recompute'; "+oracle("totals", salesQuery), "0")
		reader.exec("RESET freshet.on_fallback")
		reader.await(oracle("totals", salesQuery), "0")
	}
}

func TestAWriterOpenAtCreationIsNotMissed(t *testing.T) {
	eachCapture(t, func(t *testing.T, db *database) {
		db.exec(salesTable + "; ALTER TABLE sales REPLICA IDENTITY FULL")
		writer := db.direct(t, "app")
		writer.exec("BEGIN; INSERT INTO sales VALUES ('b', 1)")
		db.exec("CREATE STREAM TABLE totals" + differential + salesQuery + " WITH NO DATA")
		db.await("SELECT count(*) FROM pg_locks WHERE relation = 'sales'::regclass AND NOT granted", "1")
		db.exec("INSERT INTO sales VALUES ('a', 1)") // our waiting lock gives way
		writer.exec("COMMIT")
		db.await("TABLE totals", "a|4\nb|6")
	})
}

func TestARefreshGivesWayBeforeItDeadlocksAMigration(t *testing.T) {
	db := triggerSite(t).newDatabase(t)
	db.exec(salesTable)
	db.exec("CREATE STREAM TABLE dice WITH (schedule = '50ms', materialized_only = true) AS SELECT random() FROM sales")
	migration := db.direct(t, "app")
	migration.exec("BEGIN; LOCK sales")
	const waiting = "SELECT count(*) FROM pg_locks WHERE relation = 'sales'::regclass AND NOT granted"
	db.await(waiting, "1")
	db.exec("SELECT pg_sleep(1.1)") // a refresh that still waited would have had its one check for deadlocks
	db.await(waiting, "1")
	migration.exec("CREATE INDEX ON dice (random); DELETE FROM sales; COMMIT")
	migration.await("SELECT count(*) FROM dice", "0")
}

func TestPostgresRefusesTheWorkOfAnEarlierTerm(t *testing.T) {
	t.Parallel()
	site := ownSite(t, "wal_level=logical")
	db := newSales(t, site)
	db.exec("ALTER STREAM TABLE totals SET (schedule = '20ms')")
	service := db.direct(t, "service")
	service.await(oracle("totals", salesQuery), "0")

	service.exec("BEGIN; LOCK freshet_private.leader; UPDATE freshet_private.leader SET term = term + 1, token = 'another'; COMMIT")
	position := service.value("SELECT lsn FROM freshet_private.capture_position")
	service.exec("INSERT INTO sales VALUES ('z', 1)")
	eventually(t, "the node stands down", func() bool { return strings.Contains(site.log(), "superseded by term") })
	service.expect("TABLE totals", currentTotals...)
	service.expect("SELECT lsn FROM freshet_private.capture_position", position)

	// Losing the data folder loses nothing: a new cluster takes over from one that has gone silent.
	require.NoError(t, site.stopNode(syscall.SIGTERM))
	require.NoError(t, os.RemoveAll(filepath.Join(site.server.Dir, "node")))
	require.NoError(t, site.startNode())
	service.await(oracle("totals", salesQuery), "0")
	service.expect("SELECT count(*) FROM freshet.refresh_history WHERE action = 'full'", "0")
}

func TestAnIdleSlotFollowsOtherDatabases(t *testing.T) {
	t.Parallel()
	idle, busy := newSales(t, walSite(t)), walSite(t).newDatabase(t)
	busy.exec("CREATE TABLE filler AS SELECT generate_series(1, 100000)")
	reached := busy.value("SELECT pg_current_wal_lsn() - 2 * 1024 * 1024")
	idle.await("SELECT confirmed_flush_lsn > '"+reached+"' FROM pg_replication_slots WHERE database = current_database()", "t")
}

func TestALargeTransactionGoesThrough(t *testing.T) {
	eachCapture(t, func(_ *testing.T, db *database) {
		db.exec(salesTable)
		db.stream("totals", salesQuery)
		db.exec("CREATE STREAM TABLE either WITH (schedule = 'manual') AS " + salesQuery)
		db.exec("INSERT INTO sales SELECT repeat('s', 40) || n % 100, n FROM generate_series(1, 200000) n")
		db.agrees("totals", salesQuery)
		db.exec("REFRESH STREAM TABLE either")
		db.expect("SELECT action, reason LIKE 'recomputing is cheaper%' FROM freshet.refresh_history WHERE name = 'either' AND action <> 'initial'", "full|t")

		// That recompute left the state behind. Reads stay right, and the next refresh restores it.
		db.agrees("either", salesQuery)
		db.exec("DELETE FROM sales WHERE amount = 7")
		db.fails("TABLE either", "55000")
		db.exec("ALTER STREAM TABLE either SET (schedule = '50ms')")
		db.await(oracle("either", salesQuery), "0")
		db.exec("ALTER STREAM TABLE either SUSPEND; DELETE FROM sales WHERE amount = 8")
		db.agrees("either", salesQuery)
	})
}

func TestStackedTablesSeeChangesPendingUpstream(t *testing.T) {
	db := newSales(t, walSite(t))
	db.stream("large", "SELECT * FROM totals WHERE total > 5 AND shop <> 'public.totals'")
	db.stream("diamond", "SELECT count(*), sum(totals.total) FROM large l JOIN totals USING (shop)")
	db.exec("UPDATE sales SET amount = 6 WHERE shop = 'b'")
	db.expect("TABLE diamond", "3|26")
	db.exec("REFRESH STREAM TABLE diamond")
	db.direct(t, "app").expect("TABLE diamond", "3|26")

	db.fails("CREATE OR REPLACE STREAM TABLE totals AS TABLE large", "42P17")
	db.exec("CREATE OR REPLACE STREAM TABLE totals AS SELECT shop, sum(amount * 2) AS total FROM sales GROUP BY shop")
	db.await("TABLE diamond", "3|52")
	db.fails("DROP STREAM TABLE totals", "2BP01")
	db.exec("DROP STREAM TABLE totals CASCADE")
	db.expect("SHOW STREAM TABLES")
}

func TestRowsEnterAndLeaveAsTheClockMoves(t *testing.T) {
	const query = "SELECT count(*), min(at) FROM ticks WHERE at > now() - interval '300ms' AND at <= now() AND at::date <= current_date + 1"
	db := walSite(t).newDatabase(t)
	db.exec("CREATE TABLE ticks (at timestamptz)")
	db.stream("pending", query)
	db.exec("CREATE STREAM TABLE refreshed" + differential + query)
	db.exec("INSERT INTO ticks SELECT now() + n * interval '10ms' FROM generate_series(0, 100) n")
	counts := map[string]bool{}
	eventually(t, "the window has passed", func() bool {
		db.expect(oracle("pending", query), "0")
		db.expect(oracle("refreshed", query), "0")
		counts[db.value("SELECT count FROM pending")] = true
		return db.value("SELECT now() > max(at) + interval '300ms' FROM ticks") == "t"
	})
	require.Greater(t, len(counts), 2)
	db.direct(t, "app").await("TABLE refreshed", "0|NULL")
}
