package integration

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const pairsQuery = "SELECT count(*) FROM marks JOIN readings USING (at)"

// survives starts each statement while an open transaction rewrites readings, and so on a snapshot that sees none of the new rows.
// Each mark matches one reading.
func (db *database) survives(t *testing.T, prepare, rewrite string) {
	migration, waiter := db.direct(t, "app"), db.proxied(t, "app")
	waiter.exec("SET freshet.on_fallback = 'recompute'")
	for _, statement := range []string{"TABLE pairs", "REFRESH STREAM TABLE pairs; TABLE pairs", "REFRESH STREAM TABLE pairs FULL; TABLE pairs", "REFRESH STREAM TABLE stored; TABLE stored"} {
		db.exec(prepare)
		db.refreshes("pairs", pairsQuery)
		db.exec("INSERT INTO marks VALUES (" + day(0) + ")")
		want := db.value("SELECT count(*) FROM marks")
		migration.exec("BEGIN; " + rewrite)
		got := make(chan string)
		go func() {
			results, err := waiter.run(statement)
			if err != nil {
				got <- err.Error()
			} else {
				got <- string(results[len(results)-1].Rows[0][0])
			}
		}()
		db.await("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND usename = user AND wait_event = 'relation'", "1")
		migration.exec("COMMIT")
		require.Equal(t, want, <-got, "%s during %s", statement, rewrite)
	}
	db.exec(prepare)
	db.refreshes("pairs", pairsQuery)
}

func (db *database) pairReadings() {
	db.exec("CREATE TABLE marks (at timestamptz)")
	db.stream("pairs", pairsQuery)
	db.exec("CREATE STREAM TABLE stored WITH (materialized_only = true, schedule = 'manual') AS " + pairsQuery + " WHERE random() < 2")
}

func TestAReadOrRefreshThatWaitsForARewriteSeesItsRows(t *testing.T) {
	for name, table := range map[string]string{
		"plain":       "CREATE TABLE readings (at timestamptz, device int, value int)",
		"partitioned": "CREATE TABLE readings (at timestamptz, device int, value int) PARTITION BY RANGE (at); " + newPartition(0),
	} {
		t.Run(name, func(t *testing.T) {
			eachCapture(t, func(t *testing.T, db *database) {
				db.exec(table + "; " + hourly("readings", 0))
				db.pairReadings()
				db.survives(t, "", "ALTER TABLE readings ADD noise float DEFAULT random(); ALTER TABLE readings DROP noise")
				db.survives(t, "", "TRUNCATE readings; "+hourly("readings", 0))
				if name == "partitioned" {
					db.survives(t, "DROP TABLE IF EXISTS former",
						"ALTER TABLE readings DETACH PARTITION day0; ALTER TABLE day0 RENAME TO former; "+newPartition(0)+"; "+hourly("readings", 0))
				}
			})
		})
	}
}

func TestAReadOrRefreshKeepsToItsSourceWhenAnotherTakesTheName(t *testing.T) {
	for name, swap := range map[string]string{
		"table":  "ALTER TABLE readings RENAME TO x; ALTER TABLE spare RENAME TO readings; ALTER TABLE x RENAME TO spare",
		"column": "ALTER TABLE readings RENAME at TO x; ALTER TABLE readings RENAME spare TO at; ALTER TABLE readings RENAME x TO spare",
	} {
		t.Run(name, func(t *testing.T) {
			eachCapture(t, func(t *testing.T, db *database) {
				db.exec("CREATE TABLE readings (at timestamptz, device int, value int, spare timestamptz); CREATE TABLE spare (LIKE readings); " + hourly("readings", 0))
				db.pairReadings()
				db.exec("INSERT INTO marks VALUES (" + day(0) + ")")
				reader := db.proxied(t, "app")
				reader.exec("TABLE pairs")
				reader.exec("BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL freshet.on_fallback = 'recompute'; SELECT")
				db.direct(t, "app").exec(swap)
				reader.expect("TABLE pairs", "1")
				reader.exec("COMMIT")
				db.survives(t, "DO $$ BEGIN IF (SELECT count(at) FROM readings) = 0 THEN "+swap+"; END IF; END $$", swap)
			})
		})
	}
}

func TestAnOldSnapshotSeesReplacedDefinitionsAsItsQueryDoes(t *testing.T) {
	db := triggerSite(t).newDatabase(t)
	const function = "CREATE OR REPLACE FUNCTION scaled(n int) RETURNS int IMMUTABLE RETURN n * "
	db.exec("CREATE TYPE mood AS ENUM ('low'); CREATE TABLE notes AS SELECT 1 AS n, 'low'::mood; CREATE VIEW shown AS TABLE notes; " + function + "2")
	const query = "SELECT scaled(n), mood::text FROM shown"
	db.stream("copied", query)
	reader := db.proxied(t, "app")
	for _, change := range []string{function + "3", "ALTER TYPE mood RENAME VALUE 'low' TO 'high'", "CREATE OR REPLACE VIEW shown AS SELECT n + 1 AS n, mood FROM notes"} {
		reader.await(oracle("copied", query), "0")
		reader.exec("BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL freshet.on_fallback = 'recompute'; SELECT")
		db.direct(t, "app").exec(change)
		reader.expect(oracle("copied", query), "0")
		reader.exec("COMMIT")
	}
}

// The oracle locks the sources before its snapshot, which a read by itself does not. So these reads check a total that no write changes.
func TestLoneReadsStayRightThroughMigrations(t *testing.T) {
	eachCapture(t, func(t *testing.T, db *database) {
		db.exec(`CREATE TABLE branches AS SELECT n AS branch, n % 3 AS region FROM generate_series(0, 9) n;
			CREATE TABLE accounts AS SELECT n AS id, n % 10 AS branch, 10 AS balance FROM generate_series(0, 99) n;
			ALTER TABLE accounts ADD PRIMARY KEY (id); ALTER TABLE branches ADD PRIMARY KEY (branch)`)
		const query = "SELECT region, count(*), sum(balance), max(balance) FROM accounts JOIN branches USING (branch) GROUP BY 1"
		db.exec("CREATE STREAM TABLE regions" + differential + query)
		traffic := newTraffic(t)
		for range 2 {
			traffic.keep(db.site.url("app", db.site.server.Address, db.name), 3*time.Millisecond, func(writer *client) error {
				return excusing(writer.try(fmt.Sprintf(`UPDATE accounts SET balance = balance + CASE WHEN id < 50 THEN 1 ELSE -1 END WHERE id %% 50 = %d;
					UPDATE branches SET region = %d WHERE branch = %d`, rand.IntN(50), rand.IntN(3), rand.IntN(10))), "40P01")
			})
			traffic.keep(db.site.url("app", db.site.listen, db.name), 3*time.Millisecond, func(reader *client) error {
				results, err := reader.run("SET freshet.on_fallback = 'recompute'; SELECT concat(sum(count), ' ', sum(sum)) FROM regions")
				if err != nil {
					return excusing(err, "40P01")
				} else if got := string(results[1].Rows[0][0]); got != "100 1000" {
					return fmt.Errorf("a read gave the totals %s", got)
				}
				traffic.reads.Add(1)
				return nil
			})
		}
		migration := db.direct(t, "app")
		const hold = "; SELECT pg_sleep(0.05)"
		for _, table := range []string{"accounts", "branches"} {
			for _, change := range []string{
				"ALTER TABLE # ADD noise float DEFAULT random()" + hold, "ALTER TABLE # ALTER noise TYPE numeric" + hold, "ALTER TABLE # DROP noise" + hold,
				"VACUUM FULL #", "CLUSTER # USING #_pkey", "REINDEX TABLE CONCURRENTLY #", "VACUUM FULL",
				"LOCK #; CREATE TEMP TABLE kept ON COMMIT DROP AS TABLE #; TRUNCATE #; INSERT INTO # TABLE kept" + hold,
				"ALTER TABLE # DISABLE TRIGGER USER", "ALTER TABLE # ENABLE TRIGGER USER",
				"ALTER TABLE # REPLICA IDENTITY DEFAULT" + hold,
			} {
				change = strings.ReplaceAll(change, "#", table)
				eventually(t, change, func() bool { return migration.try(change) == nil })
				seen := traffic.reads.Load()
				eventually(t, "more reads", func() bool { return traffic.reads.Load() > seen+10 || traffic.failed() })
				if traffic.failed() {
					require.NoError(t, traffic.stop(), change)
				}
				db.await(oracle("regions", query), "0")
			}
		}
		require.NoError(t, traffic.stop())
	})
}
