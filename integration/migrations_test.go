package integration

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// eachRoute runs a test under both kinds of capture, with a session for DDL through the proxy and then around it.
func eachRoute(t *testing.T, test func(db *database, migration *client, proxied bool)) {
	t.Run("through", func(t *testing.T) {
		eachCapture(t, func(t *testing.T, db *database) { test(db, db.proxied(t, "app"), true) })
	})
	t.Run("around", func(t *testing.T) {
		eachCapture(t, func(t *testing.T, db *database) { test(db, db.direct(t, "app"), false) })
	})
}

// staysRight checks a read at once, with the fallback, and then that the fast path comes back.
func (c *client) staysRight(table, query string) {
	c.t.Helper()
	c.expect("SET LOCAL freshet.on_fallback = 'recompute'; "+oracle(table, query), "0")
	c.await(oracle(table, query), "0")
}

func TestChangesToWhatNoQueryReadsNeedNoRebuild(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(db *database, migration *client, _ bool) {
		db.exec(salesTable + "; ALTER TABLE sales ADD once int; CREATE INDEX by_shop ON sales (shop)")
		db.stream("totals", salesQuery)
		db.stream("gone", "SELECT once FROM sales")
		db.exec("DROP STREAM TABLE gone; CREATE INDEX by_total ON totals (total)")
		db.direct(db.t, "service").await("SELECT columns FROM freshet_private.sources", "{1,2}")
		for _, change := range []string{
			"ALTER TABLE sales ADD note text DEFAULT 'none'", "ALTER TABLE sales ADD dice float8 DEFAULT random()",
			"ALTER TABLE sales RENAME note TO remark", "ALTER TABLE sales ALTER dice TYPE text", "ALTER TABLE sales DROP once, DROP remark",
			"VACUUM FULL sales, totals", "CLUSTER sales USING by_shop", "CLUSTER totals USING by_total",
			"CREATE INDEX CONCURRENTLY ON sales (amount)", "ALTER TABLE sales ADD CHECK (amount > 0), ALTER shop SET NOT NULL",
		} {
			migration.exec("INSERT INTO sales VALUES ('a', 1)")
			migration.exec(change)
			migration.exec("UPDATE sales SET amount = amount + 1 WHERE shop = 'b'")
			db.expect(oracle("totals", salesQuery), "0")
			db.exec("REFRESH STREAM TABLE totals")
		}
		db.direct(db.t, "postgres").exec("VACUUM FULL")
		db.exec("DELETE FROM sales WHERE shop = 'b'")
		db.expect(oracle("totals", salesQuery), "0")
		db.expect("SELECT reason FROM freshet.refresh_history WHERE action = 'full' OR error IS NOT NULL")
	})
}

func TestReadsStayRightThroughRenamesAndChangesOfShape(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(db *database, migration *client, _ bool) {
		db.exec(salesTable + "; CREATE SCHEMA other; CREATE VIEW ledger AS TABLE sales; CREATE TYPE pair AS (a int); CREATE TABLE pairs (p pair)")
		const totals, whole = "SELECT shop, sum(amount) AS total FROM ledger GROUP BY shop", "SELECT to_jsonb(pairs) AS row FROM pairs"
		db.stream("totals", salesQuery)
		db.stream("whole", whole)
		for _, change := range []string{
			"ALTER TABLE sales RENAME TO takings", "ALTER TABLE takings SET SCHEMA other", "ALTER SCHEMA other RENAME TO books",
			"ALTER TABLE books.takings RENAME amount TO cents", "ALTER TABLE pairs ADD n int DEFAULT 7", "ALTER TYPE pair ADD ATTRIBUTE b int",
		} {
			migration.exec("INSERT INTO ledger VALUES ('a', 1); INSERT INTO pairs DEFAULT VALUES; UPDATE pairs SET p.a = 1")
			migration.exec(change)
			migration.exec("UPDATE ledger SET amount = amount + 1")
			db.staysRight("totals", totals)
			db.staysRight("whole", whole)
		}
	})
}

func TestDDLThatWouldBreakAStreamTableNamesIt(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(db *database, migration *client, proxied bool) {
		db.exec(salesTable + "; CREATE FUNCTION twice(bigint) RETURNS bigint IMMUTABLE LANGUAGE sql RETURN $1 * 2")
		const query = "SELECT shop, twice(sum(amount)) FROM sales GROUP BY shop"
		db.stream("first_name", query)
		db.exec("ALTER STREAM TABLE first_name RENAME TO totals")
		for change, code := range map[string]string{
			"DROP TABLE sales": "2BP01", "ALTER TABLE sales DROP amount": "2BP01", "DROP FUNCTION twice": "2BP01",
			"ALTER TABLE sales ALTER amount TYPE bigint": "0A000",
		} {
			detail := migration.fails(change, code).Detail
			require.Contains(db.t, detail, `"stream table"."public.totals"`)
			require.NotContains(db.t, detail, "freshet")
		}
		require.Contains(db.t, migration.fails("DROP TABLE totals", "2BP01").Message, "totals")

		for _, extended := range []bool{false, true} {
			db.exec("CREATE VIEW above AS TABLE totals")
			db.stream("stacked", "TABLE totals")
			if extended {
				require.NoError(db.t, migration.conn.PgConn().ExecParams(context.Background(), "ALTER TABLE sales DROP amount CASCADE", nil, nil, nil, nil).Read().Err)
			} else {
				migration.exec("ALTER TABLE sales DROP amount CASCADE")
			}
			const left = "SELECT count(*) FROM pg_class WHERE relname ~ 'totals|stacked|above'"
			if proxied {
				db.expect(left, "0")
			}
			db.exec("ALTER TABLE sales ADD amount int DEFAULT 1")
			db.stream("totals", query)
			db.exec("INSERT INTO sales VALUES ('c', 2)")
			db.agrees("totals", query)
		}
		migration.exec("DROP TABLE totals CASCADE")
		db.await(`SELECT (SELECT count(*) FROM pg_class WHERE relname ~ '^[st]\d+_|totals'), count(*) FROM pg_proc WHERE proname ~ '^[st]\d+_'`, "0|0")
	})
}

func TestAPlainRenameThroughOneNodeReachesTheOthersBeforeItCommits(t *testing.T) {
	t.Parallel()
	f := newFleet(t, false, "fsync=off")
	renamer, reader := f.via(f.members[0]), f.via(f.members[1])
	renamer.exec(salesTable)
	renamer.stream("name0", salesQuery)
	for n := range 3 {
		renamer.exec(fmt.Sprintf("INSERT INTO sales VALUES ('a', 1); ALTER TABLE name%d RENAME TO name%d", n, n+1))
		reader.expect("SET LOCAL freshet.on_fallback = 'recompute'; "+oracle(fmt.Sprint("name", n+1), salesQuery), "0")
	}
}

func TestCaptureNeverMakesAWriteFail(t *testing.T) {
	t.Parallel()
	site := ownSite(t, "wal_level=logical", "fsync=off")
	db := site.newDatabase(t)
	db.exec("CREATE TABLE sales (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, shop text, amount int); CREATE TABLE bare (n int)")
	db.exec("INSERT INTO sales (shop, amount) VALUES ('a', 1); INSERT INTO bare VALUES (1)")
	changes := [][2]string{
		{"CREATE PUBLICATION theirs FOR TABLE sales (id, shop)", "DROP PUBLICATION theirs"},
		{"ALTER TABLE sales ADD more int GENERATED ALWAYS AS (amount + 1) STORED", "ALTER TABLE sales DROP more"},
		{"ALTER TABLE bare REPLICA IDENTITY DEFAULT", "SELECT"},
	}
	if version, _ := strconv.Atoi(db.value("SHOW server_version_num")); version >= 180000 {
		changes = append(changes, [2]string{"ALTER TABLE sales ADD more int GENERATED ALWAYS AS (amount + 1) VIRTUAL", "ALTER TABLE sales DROP more"})
	}
	const write = "UPDATE sales SET amount = amount + 1; UPDATE bare SET n = n + 1"
	direct := db.direct(t, "app")
	for _, change := range changes {
		for _, migration := range []*client{db.client, direct} {
			db.exec("DROP STREAM TABLE IF EXISTS totals, copied")
			db.stream("totals", salesQuery)
			db.stream("copied", "TABLE bare")
			direct.expect("SELECT count(*) FROM pg_publication_tables WHERE pubname = 'freshet'", "2")
			if migration.exec(change[0]); migration == direct {
				eventually(t, "the leader has given way", func() bool { return direct.try(write) == nil })
			}
			direct.exec(write)
			db.staysRight("totals", salesQuery)
			db.staysRight("copied", "TABLE bare")
			migration.exec(change[1])
		}
	}

	// A publication that came to rely on our replica identity keeps it.
	db.exec("CREATE PUBLICATION theirs FOR TABLE bare; DROP STREAM TABLE totals, copied")
	direct.await("SELECT count(*) FROM pg_publication_tables WHERE pubname = 'freshet'", "0")
	direct.exec(write)
	direct.expect("SELECT relname, relreplident FROM pg_class WHERE relname IN ('sales', 'bare')", "sales|d", "bare|f")
}

func TestAViewMadeThroughTheProxyCanBeMadeAgainFromItsText(t *testing.T) {
	t.Parallel()
	db := newSales(t, walSite(t))
	db.exec("CREATE VIEW above AS SELECT * FROM totals WHERE total > 5")
	db.exec("CREATE OR REPLACE VIEW above AS " + db.value("SELECT pg_get_viewdef('above')"))
	db.expect("TABLE above", "a|13", "c|7")
}

func TestANodeRefusesANewerCatalog(t *testing.T) {
	t.Parallel()
	site := ownSite(t, "fsync=off")
	require.NoError(t, site.stopNode(syscall.SIGTERM))
	connect(t, site.url("service", site.server.Address, "postgres")).exec("UPDATE freshet_private.installation SET format = format + 1")
	output, err := exec.Command(binary, append([]string{"serve", "--listen", site.listen, "--http", site.probes, "--data-dir", site.dataDir}, site.flags...)...).CombinedOutput()
	require.Error(t, err)
	require.Regexp(t, `it has format \d+ and this release knows only \d+; upgrade Freshet`, string(output))
}

func TestAnotherReleaseReplacesTheFunctionsAndKeepsTheRows(t *testing.T) {
	t.Parallel()
	site := ownSite(t, "wal_level=logical", "fsync=off")
	db := newSales(t, site)
	db.exec("INSERT INTO sales VALUES ('a', 1)")
	require.NoError(t, site.stopNode(syscall.SIGTERM))
	db.direct(t, "postgres").exec(`UPDATE freshet_private.installation SET code_digest = 'another';
		UPDATE pg_proc SET prosrc = 'BEGIN RAISE ''another release''; END' WHERE proname IN ('pending', 'plan_answer') AND prosrc <> 'BEGIN END' AND prosqlbody IS NULL`)
	require.NoError(t, site.startNode())
	reader := db.proxied(t, "app")
	reader.await(oracle("totals", salesQuery), "0")
	reader.neverRebuilt()
}

func TestReadsStayRightWhenAStreamTablesColumnsSwapNames(t *testing.T) {
	t.Parallel()
	db := triggerSite(t).newDatabase(t)
	db.exec("CREATE TABLE pairs AS SELECT 1 AS a, 2 AS b")
	db.stream("copied", "TABLE pairs")
	db.exec("ALTER TABLE copied RENAME a TO c; ALTER TABLE copied RENAME b TO a; ALTER TABLE copied RENAME c TO b; UPDATE pairs SET a = 3, b = 4")
	db.expect("SET LOCAL freshet.on_fallback = 'recompute'; SELECT * FROM copied WHERE a = 4", "3|4")
	db.staysRight("copied", "TABLE pairs")
}
