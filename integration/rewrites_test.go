package integration

import (
	"testing"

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
			})
		})
	}
}
