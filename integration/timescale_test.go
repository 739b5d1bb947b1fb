package integration

import (
	"context"
	"testing"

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

const bucketQuery = "SELECT time_bucket('6 hours', at) AS bucket, device, count(*), max(value) FROM readings GROUP BY 1, 2"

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
		const compress = "SELECT compress_chunk(c) FROM show_chunks('readings') c"
		for _, step := range [][2]string{
			{hourly("readings", 2) + "; " + hourly("limits", 2), `\d+ changed rows$`},
			{compress, "0 changed rows$"},
			{"UPDATE readings SET value = value + 1 WHERE device = 1 AND at < " + day(1), `\d+ changed rows$`},
			{"DELETE FROM readings WHERE device = 2", `\d+ changed rows$`},
			{"SET LOCAL timescaledb.enable_direct_compress_insert = on; " + hourly("readings", 1), `\d+ changed rows$`},
			{hourly("readings", 3) + "; " + compress, `\d+ changed rows$`},
			{"SELECT decompress_chunk(c) FROM show_chunks('readings') c", "0 changed rows$"},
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
