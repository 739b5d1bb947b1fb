package integration

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	devicesTable = "CREATE TABLE devices (device int PRIMARY KEY, site text); INSERT INTO devices VALUES (0, 'north'), (1, 'north'), (2, 'south')"
	dailyQuery   = "SELECT date_trunc('day', at) AS day, device, count(*), max(value) FROM readings GROUP BY 1, 2"
	siteQuery    = "SELECT at::date AS day, site, sum(value), count(DISTINCT value) FROM readings JOIN devices USING (device) GROUP BY 1, 2"
	overallQuery = "SELECT site, count(*), sum(value) FROM readings JOIN devices USING (device) GROUP BY 1"
)

var seriesQueries = map[string]string{"daily": dailyQuery, "by_site": siteQuery, "overall": overallQuery}

// day returns a literal for midnight in UTC, so many days into 2027.
func day(n int) string {
	return time.Date(2027, 1, 1+n, 0, 0, 0, 0, time.UTC).Format("'2006-01-02 15:04+00'")
}

func bounds(n int) string { return fmt.Sprintf("FOR VALUES FROM (%s) TO (%s)", day(n), day(n+1)) }

func newPartition(n int) string {
	return fmt.Sprintf("CREATE TABLE day%d PARTITION OF readings %s", n, bounds(n))
}

// hourly inserts a row for each hour of a day.
func hourly(table string, n int) string {
	return fmt.Sprintf("INSERT INTO %s (at, device, value) SELECT %s::timestamptz + h * interval '1h', h %% 3, h + %d FROM generate_series(0, 23) h", table, day(n), n)
}

// newReadings makes three daily partitions. The zone puts each bucket across two of them.
func newReadings(db *database) {
	db.exec("SET timezone = 'America/New_York'; CREATE TABLE readings (at timestamptz NOT NULL, device int, value int) PARTITION BY RANGE (at);" + devicesTable)
	for n := range 3 {
		db.exec(newPartition(n) + "; " + hourly("readings", n))
	}
}

// follows checks that tables stay right after a change to partitions, and come back to the fast path with no refresh.
func (c *client) follows(queries map[string]string, tables ...string) {
	c.t.Helper()
	for _, table := range tables {
		c.staysRight(table, queries[table])
	}
}

// refreshes refreshes a table, checks its stored rows, and returns how it went.
func (c *client) refreshes(table, query string) string {
	c.t.Helper()
	c.exec("REFRESH STREAM TABLE " + table)
	c.expect("SET LOCAL freshet.max_staleness = 'infinity'; "+oracle(table, query), "0")
	return c.value("SELECT action || ': ' || reason FROM freshet.refresh_history WHERE name = '" + table + "' ORDER BY started_at DESC LIMIT 1")
}

func (c *client) neverRebuilt() {
	c.t.Helper()
	c.expect("SELECT name, reason, error FROM freshet.refresh_history WHERE reason ~ 'rebuild|not built' OR error IS NOT NULL")
}

func TestANewPartitionCostsItsRowsAndALostOneItsBuckets(t *testing.T) {
	t.Parallel()
	eachCapture(t, func(t *testing.T, db *database) {
		newReadings(db)
		for name, query := range seriesQueries {
			db.stream(name, query)
		}
		direct := db.direct(t, "app")
		for _, change := range []string{
			newPartition(3) + "; " + hourly("day3", 3),
			"CREATE TABLE day4 (value int, device int, at timestamptz NOT NULL); " + hourly("day4", 4) + "; ALTER TABLE readings ATTACH PARTITION day4 " + bounds(4),
			newPartition(5) + " PARTITION BY LIST (device); CREATE TABLE day5_all PARTITION OF day5 DEFAULT; " + hourly("readings", 5),
			"UPDATE readings SET at = at + interval '1 day', value = value + 100 WHERE at < " + day(1),
		} {
			direct.exec(change)
			db.follows(seriesQueries, "daily", "by_site", "overall")
			for name, query := range seriesQueries {
				require.Regexp(t, `^differential: (2\d|4\d) changed rows$`, db.refreshes(name, query), "%s after %s", name, change)
			}
		}
		for _, changes := range [][]string{
			{"TRUNCATE day2", hourly("readings", 2) + " LIMIT 5"},
			{"INSERT INTO day1 VALUES (" + day(1) + ", 1, 99); DROP TABLE day1"},
			{"ALTER TABLE readings DETACH PARTITION day3; " + hourly("day3", 9) + "; UPDATE devices SET site = 'east' WHERE device = 1"},
			{"ALTER TABLE readings DETACH PARTITION day4 CONCURRENTLY", "ALTER TABLE day4 DROP value; UPDATE day4 SET device = 7"},
			{"DROP TABLE day5"},
		} {
			for _, change := range changes {
				direct.exec(change)
			}
			db.follows(seriesQueries, "daily", "by_site")
			require.Regexp(t, "^differential: .* a range of buckets", db.refreshes("daily", dailyQuery), changes)
			require.Regexp(t, "^differential: .* a range of buckets", db.refreshes("by_site", siteQuery), changes)
			require.Regexp(t, "^full: .* lost a partition", db.refreshes("overall", overallQuery), changes)
		}
		db.neverRebuilt()
		direct.expect(`SELECT relreplident, (SELECT count(*) FROM pg_trigger WHERE tgrelid = c.oid), (SELECT count(*) FROM pg_publication_rel WHERE prrelid = c.oid)
			FROM pg_class c WHERE relname = 'day3'`, "d|0|0")
		db.expect("SELECT partitions FROM freshet.sources WHERE source = 'readings'::regclass", "2")
	})
}

func TestOnlyTheBucketsOfALostPartitionAreRead(t *testing.T) {
	t.Parallel()
	eachCapture(t, func(t *testing.T, db *database) {
		newReadings(db)
		db.exec("SET timezone = 'UTC'")
		db.stream("daily", dailyQuery)
		db.exec("TRUNCATE day0")
		db.await("SELECT pending_changes > 0 FROM freshet.stream_tables", "t")
		reader := db.proxied(t, "app")
		reader.expect("BEGIN; SELECT count(*) FROM daily", "6")
		reader.expect("SELECT sum(seq_scan) FROM pg_stat_xact_user_tables WHERE relname = 'day2'", "0")
	})
}

func TestABulkLoadRecomputesTheBucketsInItsRange(t *testing.T) {
	t.Parallel()
	eachCapture(t, func(t *testing.T, db *database) {
		newReadings(db)
		db.exec("CREATE STREAM TABLE daily WITH (schedule = 'manual') AS " + dailyQuery)
		db.exec("INSERT INTO readings SELECT " + day(1) + "::timestamptz + n * interval '1s', n % 3, n FROM generate_series(1, 40000) n")
		require.Equal(t, "differential: 0 changed rows, and a range of buckets recomputed", db.refreshes("daily", dailyQuery))
		db.exec(hourly("readings", 1))
		db.expect(oracle("daily", dailyQuery), "0")
	})
}

func TestInheritedSourcesFollowTheirChildren(t *testing.T) {
	t.Parallel()
	eachCapture(t, func(_ *testing.T, db *database) {
		queries := map[string]string{"totals": salesQuery, "own": "SELECT sum(amount) FROM ONLY sales", "branch": "SELECT sum(amount) FROM east"}
		db.exec(salesTable + "; CREATE TABLE east (note text) INHERITS (sales); INSERT INTO east VALUES ('a', 100)")
		for name, query := range queries {
			db.stream(name, query)
		}
		for _, change := range []string{
			"CREATE TABLE harbour () INHERITS (east); INSERT INTO harbour VALUES ('h', 7)",
			"CREATE TABLE west (amount int, shop text); INSERT INTO west VALUES (9, 'w'); ALTER TABLE west INHERIT sales",
			"UPDATE sales SET amount = amount + 1",
		} {
			db.exec(change)
			db.follows(queries, "totals", "own")
			db.expect("SET LOCAL freshet.on_fallback = 'recompute'; "+oracle("branch", queries["branch"]), "0")
		}
		db.exec("ALTER TABLE west NO INHERIT sales; DROP TABLE harbour; INSERT INTO west VALUES (1, 'w')")
		db.follows(queries, "own")
		for name, query := range queries {
			db.refreshes(name, query)
		}
		db.exec("DROP STREAM TABLE branch; INSERT INTO east VALUES ('e', 1)")
		db.follows(queries, "totals")
		db.exec("DROP STREAM TABLE totals, own")
		db.await("SELECT count(*) FROM pg_class WHERE relname IN ('sales', 'east', 'west') AND (relreplident <> 'd' OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid))", "0")
	})
}

func TestAnOldSnapshotSeesPartitionsComeAndGoAsItsQueryDoes(t *testing.T) {
	t.Parallel()
	eachCapture(t, func(t *testing.T, db *database) {
		newReadings(db)
		db.exec("CREATE TABLE day3 (LIKE readings); " + hourly("day3", 3))
		db.exec("CREATE STREAM TABLE overall" + differential + overallQuery)
		reader := db.proxied(t, "app")
		for _, change := range []string{"ALTER TABLE readings ATTACH PARTITION day3 " + bounds(3), "TRUNCATE day1", "DROP TABLE day0"} {
			db.await(oracle("overall", overallQuery), "0")
			reader.exec("BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL freshet.on_fallback = 'recompute'; SELECT")
			db.exec(change)
			reader.expect(oracle("overall", overallQuery), "0")
			reader.exec("COMMIT")
		}
	})
}

func TestAnOldSnapshotSeesHeirsComeAndGoAsItsQueryDoes(t *testing.T) {
	t.Parallel()
	eachCapture(t, func(t *testing.T, db *database) {
		db.exec(salesTable + "; CREATE TABLE east AS TABLE sales; CREATE TABLE west AS TABLE sales; INSERT INTO east VALUES ('e', 1); INSERT INTO west VALUES ('w', 1)")
		db.exec("CREATE STREAM TABLE totals" + differential + salesQuery)
		reader := db.proxied(t, "app")
		for _, change := range []string{"east INHERIT sales", "west INHERIT sales", "east NO INHERIT sales"} {
			reader.await("ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ; "+oracle("totals", salesQuery), "0")
			reader.exec("COMMIT; BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL freshet.on_fallback = 'recompute'; SELECT")
			db.exec("ALTER TABLE " + change)
			reader.expect(oracle("totals", salesQuery), "0")
			reader.exec("COMMIT")
			db.exec("REFRESH STREAM TABLE totals")
		}
	})
}

func TestPartitionsComeAndGoUnderWritersAndDyingLeaders(t *testing.T) {
	t.Parallel()
	for _, level := range captureLevels {
		t.Run(level[0], func(t *testing.T) {
			f := newFleet(t, false, "fsync=off", "wal_level="+level[1])
			f.exec("ALTER DATABASE " + f.name + " SET timezone = 'America/New_York'")
			newReadings(f.database)
			for name, query := range seriesQueries {
				f.via(f.members[0]).exec("CREATE STREAM TABLE " + name + differential + query)
			}
			traffic := newTraffic(t)
			// A row may find no partition, or move while another session updates it.
			tolerant := func(err error) error { return excusing(err, "23514", "40001", "40P01") }
			for range 2 {
				traffic.keep(f.site.url("app", f.site.server.Address, f.name), 5*time.Millisecond, func(writer *client) error {
					at := day(rand.IntN(6))
					return tolerant(writer.try([]string{
						fmt.Sprintf("INSERT INTO readings VALUES (%s::timestamptz + random() * interval '1 day', %d, %d)", at, rand.IntN(3), rand.IntN(50)),
						fmt.Sprintf("UPDATE readings SET at = %s WHERE value = %d AND device = 0", at, rand.IntN(50)),
						fmt.Sprintf("UPDATE devices SET site = 'site %d' WHERE device = %d", rand.IntN(2), rand.IntN(3)),
					}[rand.IntN(10)/4]))
				})
			}
			for _, m := range f.members {
				traffic.keep(f.site.url("app", m.listen, f.name), 20*time.Millisecond, func(reader *client) error {
					for name, query := range seriesQueries {
						// A plan can list partitions before an ATTACH commits and take its snapshot after it, and so miss one itself.
						results, err := reader.run("SET freshet.on_fallback = 'recompute'; LOCK ONLY readings IN SHARE UPDATE EXCLUSIVE MODE; " + oracle(name, query))
						if err != nil {
							return tolerant(err)
						} else if wrong := string(results[2].Rows[0][0]); wrong != "0" {
							return fmt.Errorf("%s differs from its query in %s rows", name, wrong)
						}
						traffic.reads.Add(1)
					}
					return nil
				})
			}
			for round := range 3 {
				n := 3 + round
				for step, change := range []string{
					newPartition(n), fmt.Sprintf("ALTER TABLE readings DETACH PARTITION day%d", n-1), hourly(fmt.Sprint("day", n-1), n-1),
					fmt.Sprintf("ALTER TABLE readings ATTACH PARTITION day%d %s", n-1, bounds(n-1)), fmt.Sprint("TRUNCATE day", n-2), fmt.Sprint("DROP TABLE day", n-3),
				} {
					eventually(t, change, func() bool { return f.try(change) == nil })
					if step == 2*round {
						old := f.leader()
						require.NoError(t, old.stopNode(syscall.SIGKILL))
						require.NoError(t, old.startNode())
					}
					seen := traffic.reads.Load()
					eventually(t, "more reads", func() bool { return traffic.reads.Load() > seen+12 || traffic.failed() })
				}
			}
			require.NoError(t, traffic.stop())
			for name, query := range seriesQueries {
				f.await(oracle(name, query), "0")
			}
			f.neverRebuilt()
			f.expect("SELECT reason FROM freshet.refresh_history WHERE action = 'full' AND name <> 'overall'")
		})
	}
}

func TestSetCaptureChoosesForOneSource(t *testing.T) {
	t.Parallel()
	db := newSales(t, walSite(t))
	db.proxied(t, "guest").fails("SELECT freshet.set_capture('sales', 'trigger')", "42501")
	db.proxied(t, "guest").expect("TABLE freshet.sources")
	db.fails("SELECT freshet.set_capture('sales', 'polling')", "22023")
	for mode, capture := range map[string]string{"Trigger": "trigger", "auto": "wal"} {
		db.exec("SELECT freshet.set_capture('sales', '" + mode + "'); INSERT INTO sales VALUES ('a', 1)")
		db.staysRight("totals", salesQuery)
		db.expect("SELECT source, capture FROM freshet.sources", "sales|"+capture)
	}
}

func TestAnUnfinishedDetachDoesNotStopRefreshes(t *testing.T) {
	t.Parallel()
	db := triggerSite(t).newDatabase(t)
	newReadings(db)
	db.stream("daily", dailyQuery)
	reader, migration := db.direct(t, "app"), db.direct(t, "app")
	reader.exec("BEGIN; TABLE readings")
	migration.exec("SET statement_timeout = '300ms'")
	require.Error(t, migration.try("ALTER TABLE readings DETACH PARTITION day1 CONCURRENTLY"))
	reader.exec("COMMIT")
	db.expect("SELECT inhrelid::regclass FROM pg_inherits WHERE inhdetachpending", "day1")
	require.Regexp(t, "^differential", db.refreshes("daily", dailyQuery))
}
