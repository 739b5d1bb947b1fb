package integration

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	salesTable = "CREATE TABLE sales (shop text, amount int); INSERT INTO sales VALUES ('a', 1), ('a', 2), ('b', 5)"
	salesQuery = "SELECT shop, sum(amount) AS total FROM sales GROUP BY shop"
)

// newSales returns a database whose stream table totals holds a|3 and b|5, with a|13 and c|7 pending.
func newSales(t testing.TB, s *site) *database {
	db := s.newDatabase(t)
	db.exec(salesTable)
	db.stream("totals", salesQuery)
	db.exec("INSERT INTO sales VALUES ('a', 10), ('c', 7)")
	return db
}

var currentTotals = []string{"a|13", "b|5", "c|7"}

func TestEachStatementReturnsItsOwnTag(t *testing.T) {
	db := walSite(t).newDatabase(t)
	db.exec(salesTable + "; CREATE SCHEMA other")
	statements := [][2]string{
		{"create /* a; comment */ Stream\r\nTABLE \"My \"\"T\"\"\" (s, n) with (Schedule = '5 minutes', materialized_only = false) as " + salesQuery + " with data -- end", "CREATE STREAM TABLE"},
		{`CREATE STREAM TABLE IF NOT EXISTS "My ""T""" AS SELECT 1`, "CREATE STREAM TABLE"},
		{`ALTER STREAM TABLE "My ""T""" RENAME TO Renamed;`, "ALTER STREAM TABLE"},
		{"ALTER STREAM TABLE renamed SET SCHEMA other", "ALTER STREAM TABLE"},
		{"ALTER STREAM TABLE IF EXISTS missing SUSPEND", "ALTER STREAM TABLE"},
		{"REFRESH STREAM TABLE other.renamed FULL", "REFRESH STREAM TABLE"},
		{"SHOW STREAM TABLES", "SHOW STREAM TABLES"},
		{"EXPLAIN STREAM TABLE other . renamed", "EXPLAIN STREAM TABLE"},
		{"SELECT s, n FROM other.renamed", "SELECT 2"},
		{"DROP STREAM TABLE IF EXISTS other.renamed, missing RESTRICT", "DROP STREAM TABLE"},
	}
	for _, statement := range statements {
		require.Equal(t, []string{statement[1]}, db.exec(statement[0]))
	}
	for _, statement := range statements {
		result := db.conn.PgConn().ExecParams(context.Background(), statement[0], nil, nil, nil, nil).Read()
		require.NoError(t, result.Err, statement[0])
		require.Equal(t, statement[1], result.CommandTag.String())
	}
	db.expect("SHOW STREAM TABLES")
}

func TestBadStatementsSayWhereAndLeaveNothing(t *testing.T) {
	db := walSite(t).newDatabase(t)
	db.exec(salesTable + `; CREATE FUNCTION peek() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT count(*) FROM sales'`)
	for _, bad := range []struct{ sql, code, at, says string }{
		{"CREATE STREAM TABLE t SELECT 1", "42601", "SELECT", "Use CREATE"},
		{"CREATE STREAM TABLE t AS DELETE FROM sales", "42601", "DELETE", "AS query"},
		{"ALTER STREAM TABLE t PAUSE", "42601", "PAUSE", "SUSPEND"},
		{"SELECT 'é'; CREATE STREAM TABLE t AS SELECT 'ü', nope FROM sales", "42703", "nope", `"nope"`},
		{"CREATE STREAM TABLE t AS SELECT FROM WHERE", "42601", "WHERE", "syntax error"},
		{"CREATE STREAM TABLE t WITH (shedule = '1s') AS TABLE sales", "22023", "shedule", "The options are"},
		{"CREATE STREAM TABLE t WITH (schedule = 'often') AS TABLE sales", "22023", "schedule", "'5 minutes'"},
		{"CREATE STREAM TABLE t WITH (schedule = '61 * * * *') AS TABLE sales", "22023", "schedule", "cron"},
		{"CREATE STREAM TABLE t WITH (refresh_mode = fast) AS TABLE sales", "22023", "refresh_mode", "'differential'"},
		{"CREATE STREAM TABLE t AS SELECT random() FROM sales", "0A000", "SELECT", "random() is volatile"},
		{"CREATE STREAM TABLE t AS SELECT peek()", "0A000", "SELECT", "peek() may read tables"},
		{"CREATE STREAM TABLE t AS SELECT current_user", "0A000", "SELECT", "materialized_only"},
		{"CREATE STREAM TABLE t AS SELECT relname FROM pg_class", "0A000", "SELECT", "system catalog"},
		{"CREATE STREAM TABLE t AS SELECT count(*), count(shop) FROM sales", "42701", "SELECT", "AS"},
		{"CREATE STREAM TABLE t AS SELECT 1 / (amount - 5) AS x FROM sales", "22012", "SELECT", "division by zero"},
		{"CREATE STREAM TABLE t WITH (refresh_mode = 'differential') AS SELECT tableoid AS origin FROM sales", "0A000", "SELECT", "no incremental plan"},
		{"CREATE STREAM TABLE sales AS SELECT 1", "42P07", "sales", "OR REPLACE"},
		{"DROP STREAM TABLE sales", "42809", "sales", "not a stream table"},
		{"REFRESH STREAM TABLE missing", "42P01", "missing", "SHOW STREAM TABLES"},
	} {
		failure := db.fails(bad.sql, bad.code)
		require.Contains(t, failure.Message+" "+failure.Hint, bad.says, bad.sql)
		require.Positive(t, failure.Position, bad.sql)
		require.True(t, strings.HasPrefix(string([]rune(bad.sql)[failure.Position-1:]), bad.at), "%s: position %d", bad.sql, failure.Position)
		db.expect("SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace", "sales")
		db.expect("SHOW STREAM TABLES")
	}
}

func TestStreamDDLJoinsTheTransaction(t *testing.T) {
	db := walSite(t).newDatabase(t)
	db.exec(salesTable + "; SET freshet.on_fallback = 'recompute'")
	db.exec("BEGIN")
	db.exec("CREATE STREAM TABLE totals AS " + salesQuery)
	db.exec("INSERT INTO sales VALUES ('b', 1)")
	db.expect("TABLE totals", "a|3", "b|6")
	db.exec("ROLLBACK")
	db.fails("TABLE totals", "42P01")

	db.fails("CREATE STREAM TABLE totals AS "+salesQuery+"; SELECT 1 / 0", "22012")
	db.fails("TABLE totals", "42P01")

	db.expect("CREATE STREAM TABLE totals AS "+salesQuery+"; TABLE totals", "a|3", "b|5")
	db.expect("SELECT status FROM freshet.stream_tables", "active")
	db.exec("BEGIN; DROP STREAM TABLE totals; ROLLBACK; INSERT INTO sales VALUES ('b', 2); RESET freshet.on_fallback")
	db.expect("TABLE totals", "a|3", "b|7")

	db.exec("BEGIN; INSERT INTO sales VALUES ('z', 1)")
	db.fails("CREATE STREAM TABLE oops", "42601")
	db.expect("SELECT count(*) FROM sales WHERE shop = 'z'", "0")
}

func TestRefreshInsideATransactionMissesNoneOfItsWrites(t *testing.T) {
	eachCapture(t, func(t *testing.T, db *database) {
		db.exec(salesTable + "; CREATE TABLE other ()")
		db.stream("totals", salesQuery)
		direct := db.direct(t, "app")
		db.exec("BEGIN; INSERT INTO other DEFAULT VALUES")
		direct.exec("INSERT INTO sales VALUES ('b', 1)") // a later transaction ends, so the snapshot covers ours
		db.exec("REFRESH STREAM TABLE totals; INSERT INTO sales VALUES ('c', 1); COMMIT")
		db.expect("TABLE totals", "a|3", "b|6", "c|1")

		db.exec("BEGIN; INSERT INTO sales VALUES ('c', 1); REFRESH STREAM TABLE totals; COMMIT")
		direct.expect("TABLE totals", "a|3", "b|6", "c|2")
		db.await(oracle("totals", salesQuery), "0")
	})
}

func TestFunctionFormsWorkOnADirectConnection(t *testing.T) {
	db := walSite(t).newDatabase(t)
	db.exec(salesTable + "; SET freshet.on_fallback = 'recompute'; SELECT FROM freshet.stream_tables")
	direct := db.direct(t, "app")
	direct.exec("SELECT freshet.create_stream_table('totals', '" + salesQuery + "', schedule => 'manual')")
	db.expect("TABLE totals", "a|3", "b|5") // the proxy knew the name before the commit

	direct.await("SELECT status FROM freshet.stream_tables", "active")
	direct.exec("INSERT INTO sales VALUES ('a', 10), ('c', 7)")
	direct.expect("TABLE totals", "a|3", "b|5")
	direct.expect("SELECT * FROM freshet.live(NULL::totals)", currentTotals...)
	direct.exec("SELECT freshet.refresh_stream_table('totals')")
	direct.expect("TABLE totals", currentTotals...)

	direct.exec("SELECT freshet.alter_stream_table('totals', query => 'SELECT count(*) FROM sales', schedule => '@daily', status => 'SUSPENDED')")
	direct.expect("SELECT status, schedule, definition FROM freshet.stream_tables", "suspended|@daily|SELECT count(*) FROM sales")
	db.expect("TABLE totals", "5")
	direct.fails("SELECT freshet.create_stream_table('t', 'SELECT 1; DROP TABLE sales')", "42P11")
	direct.exec("SELECT freshet.drop_stream_table('totals')")
	db.fails("TABLE totals", "42P01")

	db.exec("SELECT freshet.create_stream_table('stored', 'TABLE sales', materialized_only => true)")
	db.expect("SELECT count(*) FROM stored", "5")
}

func TestOrReplaceKeepsGrantsAndIndexes(t *testing.T) {
	db := newSales(t, walSite(t))
	db.exec("GRANT SELECT ON totals TO guest; CREATE UNIQUE INDEX by_shop ON totals (shop); CREATE INDEX by_total ON totals (total)")
	const replace = "CREATE OR REPLACE STREAM TABLE totals WITH (schedule = 'manual') AS "
	db.exec(replace + strings.ToLower(salesQuery))
	db.expect("SELECT action FROM freshet.refresh_history", "initial")

	db.fails(replace+"SELECT shop, 1 / (sum(amount) - 5) AS total FROM sales GROUP BY 1", "22012")
	db.expect("TABLE totals", currentTotals...)

	db.exec(replace + "SELECT count(*) AS n, shop FROM sales GROUP BY shop")
	db.exec("INSERT INTO sales VALUES ('b', 1)")
	db.proxied(t, "guest").expect("TABLE totals", "3|a", "2|b", "1|c")
	db.expect("SELECT indexname FROM pg_indexes WHERE indexname LIKE 'by%'", "by_shop")
}

func TestStreamTablesRefuseWrites(t *testing.T) {
	db := newSales(t, walSite(t))
	for _, write := range []string{"INSERT INTO totals VALUES ('x', 1)", "UPDATE totals SET total = 0", "DELETE FROM totals", "TRUNCATE totals"} {
		db.fails(write, "42809")
	}
	db.expect("TABLE totals", currentTotals...)
}

func TestDroppingTheLastConsumerPutsTheSourceBack(t *testing.T) {
	eachCapture(t, func(_ *testing.T, db *database) {
		db.exec(salesTable + "; CREATE TABLE doomed (n int)")
		db.stream("totals", salesQuery)
		db.stream("orphan", "TABLE doomed")
		db.exec("DROP STREAM TABLE totals; DROP TABLE doomed CASCADE")
		db.await(`SELECT relreplident, (SELECT count(*) FROM pg_trigger), (SELECT count(*) FROM pg_publication_rel),
				(SELECT count(*) FROM pg_replication_slots WHERE database = current_database()),
				(SELECT count(*) FROM pg_class WHERE relname ~ '^[st]\d+_|orphan'), (SELECT count(*) FROM pg_proc WHERE proname ~ '^[st]\d+_')
			FROM pg_class WHERE relname = 'sales'`,
			"d|"+db.value("SELECT count(*) FROM pg_trigger WHERE tgisinternal")+"|0|0|0|0")
	})
}
