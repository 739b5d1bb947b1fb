package integration

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"
)

var benchOrders = flag.Int("orders", 1_000_000, "the size of the shop in benchmarks of reads and writes, with a hundred orders for each customer")

// benchSettings leave Postgres its defaults but for memory to hold the data and room for its WAL.
var benchSettings = []string{"shared_buffers=4GB", "max_wal_size=16GB", "checkpoint_timeout=1h"}

func benchSite(b *testing.B, walLevel string) *site {
	return ownSite(b, append([]string{"wal_level=" + walLevel}, benchSettings...)...)
}

var captureLevels = [][2]string{{"wal", "logical"}, {"trigger", "replica"}}

// timings are milliseconds.
type timings []float64

func (t *timings) time(work func()) {
	started := time.Now()
	work()
	*t = append(*t, float64(time.Since(started).Microseconds())/1000)
}

func (t timings) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(t))[int(q*float64(len(t)-1))]
}

func (t timings) median() float64 { return t.quantile(0.5) }

// sample runs work again and again for a while, with a pause after each run.
func sample(spell, pause time.Duration, work func()) (t timings) {
	for end := time.Now().Add(spell); time.Now().Before(end); time.Sleep(pause) {
		t.time(work)
	}
	return t
}

func (c *client) prepared(sql string) {
	_, err := c.conn.Exec(context.Background(), sql+" LIMIT $1", 1<<30)
	require.NoError(c.t, err)
}

// score is one row of the table that make bench prints: a figure beside its baseline from the same run.
type score struct {
	work, baseline, unit string
	ours, theirs         float64
}

var scores []score

// record adds a row. In a unit per second more is better, and in any other less.
func record(b *testing.B, work string, ours float64, baseline string, theirs float64, unit string) {
	b.ReportMetric(0, "ns/op")
	scores = append(scores, score{work, baseline, unit, ours, theirs})
}

func printScores() error {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for i, s := range scores {
		if i == 0 {
			_, _ = fmt.Fprintln(out, "\nWork\tFreshet\tBaseline\t\tFreshet's gain")
		}
		gain := s.theirs / s.ours
		if strings.HasSuffix(s.unit, "/s") {
			gain = 1 / gain
		}
		_, _ = fmt.Fprintf(out, "%s\t%.4g %s\t%s\t%.4g %[3]s\t%.3[6]gx\n", s.work, s.ours, s.unit, s.baseline, s.theirs, gain)
	}
	return out.Flush()
}

// once returns the milliseconds that some statements take.
func (c *client) once(sql string) float64 {
	var t timings
	t.time(func() { c.exec(sql) })
	return t[0]
}

// pgbench runs prepared scripts, each with its weight, for some seconds, and returns thousands of transactions a second.
func (db *database) pgbench(b *testing.B, address string, clients, seconds int, scripts map[string]int, more ...string) float64 {
	args := append([]string{"-n", "-M", "prepared", "-c", fmt.Sprint(clients), "-T", fmt.Sprint(seconds), "-D", fmt.Sprint("orders=", *benchOrders)}, more...)
	for script, weight := range scripts {
		path := filepath.Join(b.TempDir(), "script")
		require.NoError(b, os.WriteFile(path, []byte(script+";\n"), 0o600))
		args = append(args, "-f", fmt.Sprint(path, "@", weight))
	}
	printed := output(b, db.command(address, "app", db.site.server.Program("pgbench"), args...))
	rate, err := strconv.ParseFloat(regexp.MustCompile(`tps = ([\d.]+)`).FindStringSubmatch(printed)[1], 64)
	require.NoError(b, err)
	return rate / 1000
}
