package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// extensionSite starts a site with an extension's library loaded, or skips the test where it is not installed.
func extensionSite(t testing.TB, extension string, settings ...string) *site {
	s := bareSite(t, append(settings, "wal_level=logical", "timescaledb.telemetry_level=off", "timescaledb.max_background_workers=0")...)
	admin := connect(t, s.server.URL(s.server.Address, "postgres"))
	if admin.value("SELECT count(*) FROM pg_available_extensions WHERE name = '"+extension+"'") == "0" {
		t.Skipf("%s is not installed on this server", extension)
	}
	admin.exec("ALTER SYSTEM SET shared_preload_libraries = " + extension)
	require.NoError(t, s.server.Control(context.Background(), "restart"))
	require.NoError(t, s.addNode())
	return s
}

func newHypertable(t testing.TB, s *site) *database {
	db := s.newDatabase(t)
	db.direct(t, "postgres").exec("CREATE EXTENSION timescaledb")
	db.exec(`CREATE TABLE readings (at timestamptz NOT NULL, device int, value int);
		SELECT create_hypertable('readings', by_range('at', interval '1 day'));
		ALTER TABLE readings SET (timescaledb.compress, timescaledb.compress_segmentby = 'device');` + devicesTable)
	return db
}

const (
	bucketQuery = "SELECT time_bucket('6 hours', at) AS bucket, device, count(*), max(value) FROM readings GROUP BY 1, 2"
	compress    = "SELECT compress_chunk(c) FROM show_chunks('readings') c"
	decompress  = "SELECT decompress_chunk(c) FROM show_chunks('readings') c"
)

func TestHypertables(t *testing.T) {
	t.Parallel()
	site := extensionSite(t, "timescaledb", "fsync=off")
	t.Run("chunks", func(t *testing.T) {
		db := newHypertable(t, site)
		db.exec("CREATE TABLE limits (at timestamptz NOT NULL, device int, value int); SELECT create_hypertable('limits', by_range('at'))")
		db.exec(hourly("readings", 0) + "; " + hourly("readings", 1) + "; " + hourly("limits", 1) + "; SELECT compress_chunk(c) FROM show_chunks('readings') c LIMIT 1")
		queries := map[string]string{
			"buckets": bucketQuery,
			"by_site": "SELECT time_bucket('1 day', at, 'Europe/Berlin'), site, sum(value) FROM readings JOIN devices USING (device) GROUP BY 1, 2",
			"both_of": "SELECT time_bucket('1 day', r.at), sum(r.value - l.value) FROM readings r JOIN limits l USING (at) GROUP BY 1",
		}
		for name, query := range queries {
			db.stream(name, query)
		}
		for _, step := range [][2]string{
			{hourly("readings", 2) + "; " + hourly("limits", 2), `\d+ changed rows$`},
			{compress, "0 changed rows$"},
			{"UPDATE readings SET value = value + 1 WHERE device = 1 AND at < " + day(1), `\d+ changed rows$`},
			{"DELETE FROM readings WHERE device = 2", `\d+ changed rows$`},
			{"SET LOCAL timescaledb.enable_direct_compress_insert = on; " + hourly("readings", 1), `\d+ changed rows$`},
			{hourly("readings", 3) + "; " + compress, `\d+ changed rows$`},
			{decompress, "0 changed rows$"},
			{"SELECT drop_chunks('readings', older_than => " + day(1) + "::timestamptz)", ".* a range of buckets"},
			{"DO $$ DECLARE c regclass[] := ARRAY(SELECT show_chunks('readings')); BEGIN CALL merge_chunks(c[1], c[2]); END $$", ".* a range of buckets"},
			{"TRUNCATE readings", ".* a range of buckets"},
		} {
			db.exec(step[0])
			db.follows(queries, "buckets", "by_site", "both_of")
			for name, query := range queries {
				require.Regexp(t, "^differential: "+step[1], db.refreshes(name, query), "%s after %s", name, step[0])
			}
		}
		db.direct(t, "postgres").exec("SET session_replication_role = replica; " + hourly("limits", 2) + "; " + hourly("readings", 2))
		db.refreshes("both_of", queries["both_of"])
		db.direct(t, "postgres").exec("SET session_replication_role = replica; UPDATE readings SET value = 0")
		require.Regexp(t, "^full", db.refreshes("both_of", queries["both_of"]))
		db.neverRebuilt()
		db.expect("SELECT source, capture FROM freshet.sources", "readings|trigger", "limits|trigger", "devices|wal")
		db.fails("CREATE STREAM TABLE chunk AS TABLE "+db.value("SELECT show_chunks('limits') LIMIT 1"), "0A000")
		db.exec("DROP STREAM TABLE buckets, by_site, both_of")
		db.await("SELECT count(*) FROM pg_trigger WHERE tgname ~ '^freshet'", "0")
	})
	t.Run("compression during a read or refresh", func(t *testing.T) {
		db := newHypertable(t, site)
		db.exec(hourly("readings", 0))
		db.pairReadings()
		// The lock lets a statement take its snapshot and keeps it from planning.
		db.survives(t, decompress, compress+"; LOCK readings")
		db.survives(t, compress, decompress+"; LOCK readings")
		db.survives(t, compress+"; UPDATE readings SET value = value + 1 WHERE device = 0", compress+"; LOCK readings")
	})
	for _, materializedOnly := range []string{"true", "false"} {
		t.Run("continuous aggregate, materialized_only "+materializedOnly, func(t *testing.T) {
			db := newHypertable(t, site)
			db.exec(hourly("readings", 0))
			db.exec("CREATE MATERIALIZED VIEW theirs WITH (timescaledb.continuous, timescaledb.materialized_only = " + materializedOnly + ") AS " + bucketQuery)
			const query = "SELECT device, sum(count), max(max) FROM theirs GROUP BY 1"
			db.stream("ours", query)
			for _, change := range []string{
				hourly("readings", 1), "CALL refresh_continuous_aggregate('theirs', NULL, NULL)", hourly("readings", 0) + "; " + hourly("readings", 30),
				"CALL refresh_continuous_aggregate('theirs', NULL, NULL)",
			} {
				db.exec(change)
				db.staysRight("ours", query)
				require.Regexp(t, "^differential", db.refreshes("ours", query))
			}
			db.expect("SELECT sum(sum) FROM ours", "96")
		})
	}
}

func TestChunksComeAndGoAndAreCompressedUnderWriters(t *testing.T) {
	t.Parallel()
	site := extensionSite(t, "timescaledb", "fsync=off")
	db := newHypertable(t, site)
	db.exec(hourly("readings", 0) + "; " + hourly("readings", 1))
	db.exec("CREATE STREAM TABLE buckets" + differential + bucketQuery)
	traffic := newTraffic(t)
	var newest atomic.Int64
	for range 2 {
		traffic.keep(site.url("app", site.server.Address, db.name), 5*time.Millisecond, func(writer *client) error {
			err := writer.try([]string{
				fmt.Sprintf("INSERT INTO readings VALUES (%s::timestamptz + random() * interval '1 day', %d, %d)", day(int(newest.Load())+rand.IntN(2)), rand.IntN(3), rand.IntN(50)),
				fmt.Sprintf("UPDATE readings SET value = value + 1 WHERE value = %d", rand.IntN(50)),
				fmt.Sprintf("DELETE FROM readings WHERE value = %d AND device = 0", rand.IntN(50)),
			}[rand.IntN(9)/4])
			return excusing(err, "40001", "40P01")
		})
	}
	// TimescaleDB's own plan can leave out the part of a chunk that a write or compression makes just then. So the oracle takes its
	// snapshot before it plans, and takes turns with compression. The refreshes that it sets off do not.
	const turn = "SELECT pg_advisory_lock(1)"
	traffic.keep(site.url("app", site.listen, db.name), 5*time.Millisecond, func(reader *client) error {
		if err := reader.try(turn); err != nil {
			return err
		}
		results, err := reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL freshet.on_fallback = 'error'; " + oracle("buckets", bucketQuery))
		switch {
		case hasCode(err, "55000"): // a new chunk has yet to be followed
		case err != nil:
			return err
		case string(results[2].Rows[0][0]) != "0":
			return fmt.Errorf("a read differs from its query in %s rows", results[2].Rows[0][0])
		default:
			traffic.reads.Add(1)
		}
		return reader.try("ROLLBACK; SELECT pg_advisory_unlock_all()")
	})
	for round := range 4 {
		newest.Add(1)
		for _, change := range []string{
			compress, decompress, compress,
			"SELECT drop_chunks('readings', older_than => " + day(round+1) + "::timestamptz)",
		} {
			db.exec(turn)
			eventually(t, change, func() bool { return db.try(change) == nil })
			db.exec("SELECT pg_advisory_unlock_all()")
			seen := traffic.reads.Load()
			eventually(t, "reads without the fallback", func() bool { return traffic.reads.Load() > seen+6 || traffic.failed() })
		}
	}
	require.NoError(t, traffic.stop())
	require.Regexp(t, "^differential", db.refreshes("buckets", bucketQuery))
	db.neverRebuilt()
	db.expect("SELECT reason FROM freshet.refresh_history WHERE action = 'full'")
}
