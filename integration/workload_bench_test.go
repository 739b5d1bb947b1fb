package integration

import (
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"

	"github.com/stretchr/testify/require"
)

var (
	benchScale   = flag.String("scale", "1", "scale factor of the workload benchmarks")
	benchQueries = flag.String("queries", ".", "pattern for the names of the queries to benchmark")
	benchShares  = flag.String("shares", "0.1,1,10,50", "percentages of the rows to change")
)

// BenchmarkTPCH times REFRESH STREAM TABLE, with default options but for a manual schedule, against REFRESH MATERIALIZED VIEW.
func BenchmarkTPCH(b *testing.B) { benchmarkWorkload(b, "tpch") }

// BenchmarkTransit does the same for queries from another domain.
func BenchmarkTransit(b *testing.B) { benchmarkWorkload(b, "transit") }

// race is one query's two refreshes after one change, in milliseconds.
type race struct{ stream, view float64 }

func benchmarkWorkload(b *testing.B, folder string) {
	w := loadWorkload(b, benchSite(b, "logical").newDatabase(b), folder, *benchScale, *benchQueries)
	table := map[string][]string{"": {"view ms", "create ms"}}
	views := map[string]float64{}
	for _, name := range w.names {
		w.writer.exec("CREATE MATERIALIZED VIEW view_" + name + " AS " + w.queries[name])
		views[name] = w.timeView(name)
		var created timings
		created.time(func() { w.exec("CREATE STREAM TABLE " + name + " WITH (schedule = 'manual') AS " + w.queries[name]) })
		table[name] = []string{fmt.Sprintf("%.0f", views[name]), fmt.Sprintf("%.0f", created[0])}
	}
	b.ReportMetric(0, "ns/op")
	for _, amount := range append([]string{"one"}, strings.Split(*benchShares, ",")...) {
		var races map[string]race
		if percent, _ := strconv.ParseFloat(amount, 64); percent < 1 {
			races = w.raceSmall(amount, views)
		} else {
			races = w.raceLarge(amount)
		}
		var gains []float64
		var logStream, logView float64
		for _, name := range w.names {
			gain := races[name].view / races[name].stream
			gains, logStream, logView = append(gains, gain), logStream+math.Log(races[name].stream), logView+math.Log(races[name].view)
			way := w.value("SELECT left(action, 1) FROM freshet.refresh_history WHERE name = '" + name + "' ORDER BY started_at DESC LIMIT 1")
			table[name] = append(table[name], fmt.Sprintf("%.1f", races[name].stream), fmt.Sprintf("%.2fx %s", gain, way))
		}
		table[""] = append(table[""], amount+": ms", "gain")
		record(b, fmt.Sprintf("Refresh of %s, %s changed, geometric mean", folder, strings.Replace(amount+"%", "one%", "one row", 1)),
			math.Exp(logStream/float64(len(gains))), "a materialized view", math.Exp(logView/float64(len(gains))), "ms")
		b.ReportMetric(slices.Min(gains), "x-worst-"+amount)
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	for _, name := range append([]string{""}, w.names...) {
		_, _ = fmt.Fprintf(out, "%s\t%s\t\n", name, strings.Join(table[name], "\t"))
	}
	require.NoError(b, out.Flush())
}

func (w *workload) timeView(name string) float64 {
	var t timings
	t.time(func() { w.writer.exec("REFRESH MATERIALIZED VIEW view_" + name) })
	return t[0]
}

// timeRefresh starts once capture has caught up with the change, and with the writes of the refresh before.
func (w *workload) timeRefresh(name string, into *timings) {
	w.service.expect("SELECT freshet_private.fence('1 hour')", "t")
	into.time(func() { w.exec("REFRESH STREAM TABLE " + name) })
}

// raceSmall takes the median of several changes, too small to alter the time of recomputing.
func (w *workload) raceSmall(amount string, views map[string]float64) map[string]race {
	refreshes := map[string]timings{}
	for range map[bool]int{true: 15, false: 9}[amount == "one"] {
		w.change(amount)
		for _, name := range w.names {
			t := refreshes[name]
			w.timeRefresh(name, &t)
			refreshes[name] = t
		}
	}
	races := map[string]race{}
	for _, name := range w.names {
		races[name] = race{refreshes[name].median(), views[name]}
		if amount != "one" {
			w.writer.agrees(name, w.queries[name])
		}
	}
	return races
}

// raceLarge makes one change. Where the two refreshes come close it runs each up to three times, and takes each one's best.
func (w *workload) raceLarge(amount string) map[string]race {
	w.change(amount)
	w.service.exec("VACUUM ANALYZE")
	races := map[string]race{}
	for _, name := range w.names {
		var streams, views timings
		for done := false; !done; {
			views = append(views, w.timeView(name))
			w.exec("BEGIN")
			w.timeRefresh(name, &streams)
			done = len(streams) == 3 || slices.Min(streams) < 1.1*slices.Min(views)
			w.exec(map[bool]string{true: "COMMIT", false: "ROLLBACK"}[done])
		}
		races[name] = race{slices.Min(streams), slices.Min(views)}
		w.writer.agrees(name, "TABLE view_"+name)
	}
	return races
}
