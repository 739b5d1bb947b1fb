package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"text/tabwriter"
)

// feature is one row of BenchmarkFeatures. Each round runs prepare and then times sql; # stands for the round's number.
type feature struct{ name, prepare, sql string }

const featureRounds = 3

func features(partitions, rowsEach int) []feature {
	const (
		pointRead = "SELECT * FROM daily0 WHERE device = 7"
		summed    = "INSERT INTO sums SELECT sum(value) FROM readings WHERE id BETWEEN "
	)
	few, refresh := fillDay("0", 100), "REFRESH STREAM TABLE daily0"
	return []feature{
		{"The query", "", dailyQuery},
		{"CREATE STREAM TABLE", "", "CREATE STREAM TABLE daily# WITH (schedule = 'manual') AS " + dailyQuery},
		{"DROP STREAM TABLE", "CREATE STREAM TABLE gone AS " + dailyQuery, "DROP STREAM TABLE gone"},
		{"create_stream_table()", "", "SELECT freshet.create_stream_table('called#', $$" + dailyQuery + "$$, 'manual')"},
		{"drop_stream_table()", "", "SELECT freshet.drop_stream_table('called#')"},
		{"ALTER STREAM TABLE SET", "", "ALTER STREAM TABLE daily# SET (schedule = 'manual')"},
		{"SHOW STREAM TABLES", "DROP STREAM TABLE IF EXISTS daily1, daily2; CREATE INDEX IF NOT EXISTS by_device ON daily0 (device)", "SHOW STREAM TABLES"},
		{"REFRESH, 100 rows", few, refresh},
		{"refresh_stream_table()", few, "SELECT freshet.refresh_stream_table('daily0')"},
		{"One device, 100 rows pending", few, pointRead},
		{"  prepared", "DEALLOCATE ALL; PREPARE one (int) AS SELECT * FROM daily0 WHERE device = $1; EXECUTE one (7); " + few, "EXECUTE one (7)"},
		{"  through a view", "CREATE OR REPLACE VIEW over_daily AS TABLE daily0; TABLE over_daily; " + few, "SELECT * FROM over_daily WHERE device = 7"},
		{"  freshet.live()", few, "SELECT * FROM freshet.live(NULL::daily0) WHERE device = 7"},
		{"  REPEATABLE READ", few + "; COMMIT; " + pointRead, "BEGIN ISOLATION LEVEL REPEATABLE READ; " + pointRead + "; COMMIT"},
		{"  max_staleness", "SET freshet.max_staleness = '1h'", pointRead},
		{"REFRESH, a new partition", fmt.Sprintf(`RESET freshet.max_staleness;
			DO $$ BEGIN EXECUTE format('CREATE TABLE new# PARTITION OF readings FOR VALUES FROM (%%L) TO (%%L)', %[1]s, %[1]s + interval '1 day'); END $$; %[2]s`,
			midnight(fmt.Sprint(partitions, " + #")), fillDay(fmt.Sprint(partitions, " + #"), rowsEach)), refresh},
		{"REFRESH, a dropped one", "DROP TABLE new#", refresh},
		{"REFRESH, with an alert and published", "SELECT freshet.add_alert('a', 'daily0', 'count > 0'), freshet.stream_table_to_publication('daily0') WHERE # = 0; " + few, refresh},
		{"A pipeline's command, 100 rows", few, summed + "(SELECT lastval()) - 99 AND (SELECT lastval())"},
		{"  as a sequence pipeline", "SELECT freshet.create_sequence_pipeline('ids', 'readings', '" + summed + "$1 AND $2', schedule => NULL) WHERE # = 0; " + few, "CALL freshet.execute_pipeline('ids')"},
		{"  with nothing to do", "", "CALL freshet.execute_pipeline('ids')"},
		{"A new time pipeline, 100 intervals", "", `SELECT freshet.create_time_interval_pipeline('hours#', '1 hour', 'INSERT INTO sums SELECT 1 WHERE $1 < $2',
			batched => false, start_time => now() - interval '100 hours', schedule => NULL)`},
		{"A new file pipeline, 100 files", "", `SELECT freshet.create_file_list_pipeline('files#', 'f', 'INSERT INTO sums VALUES (length($1))', list_function => 'hundred', schedule => NULL)`},
	}
}

func midnight(days string) string {
	return fmt.Sprintf("%s::timestamptz + (%s) * interval '24h'", day(0), days)
}

func fillDay(days string, rows int) string {
	return fmt.Sprintf("INSERT INTO readings (at, device, value) SELECT %s, n %% 100, n FROM generate_series(1, %d) n", midnight(days), rows)
}

// BenchmarkFeatures prints the milliseconds that each feature takes on a daily rollup, at a small size, the usual one and ten times that.
func BenchmarkFeatures(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	header, cells := "", map[string]string{}
	for _, capture := range captureLevels {
		site := benchSite(b, capture[1])
		for _, size := range []struct{ partitions, rows int }{{3, 1000}, {30, 1_000_000}, {300, 10_000_000}} {
			header += fmt.Sprintf("\t%s %d", capture[0], size.rows)
			db := site.newDatabase(b)
			db.exec(`SET freshet.on_fallback = 'recompute'; CREATE TABLE sums (n bigint);
				CREATE TABLE readings (id bigserial, at timestamptz, device int, value int) PARTITION BY RANGE (at);
				CREATE FUNCTION hundred(text) RETURNS SETOF text LANGUAGE sql AS 'SELECT $1 || generate_series(1, 100)'`)
			for n := range size.partitions {
				db.exec(newPartition(n) + "; " + fillDay(fmt.Sprint(n), size.rows/size.partitions))
			}
			db.exec("CREATE INDEX ON readings (id); CREATE INDEX ON readings (at)")
			db.exec("VACUUM ANALYZE readings")
			for _, f := range features(size.partitions, size.rows/size.partitions) {
				var took timings
				for round := range featureRounds {
					numbered := strings.NewReplacer("#", fmt.Sprint(round))
					db.exec(numbered.Replace(f.prepare))
					took = append(took, db.once(numbered.Replace(f.sql)))
				}
				cells[f.name] += fmt.Sprintf("\t%.1f", took.median())
			}
			db.expect(oracle("daily0", dailyQuery), "0")
		}
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(out, header)
	for _, f := range features(0, 0) {
		_, _ = fmt.Fprintln(out, f.name+cells[f.name])
	}
	_ = out.Flush()
}
