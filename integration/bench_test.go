package integration

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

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

// BenchmarkRealTimeRead reads the README's stream table over a million orders, with default options.
func BenchmarkRealTimeRead(b *testing.B) {
	for _, capture := range captureLevels {
		b.Run(capture[0], func(b *testing.B) {
			db := benchSite(b, capture[1]).newDatabase(b)
			shop := newShop(db, 1_000_000)
			db.exec("CREATE STREAM TABLE totals AS " + totalsQuery)
			read := func() { db.exec("SELECT * FROM totals") }
			idle := sample(2*time.Second, time.Millisecond, read)
			var afterWrite timings
			for range 300 {
				db.exec("INSERT INTO orders (customer, amount) VALUES (1, 1)")
				afterWrite.time(read)
				time.Sleep(5 * time.Millisecond)
			}

			started, stop := time.Now(), shop.start(load{writers: 8, perSecond: 2500})
			query := sample(8*time.Second, 10*time.Millisecond, func() { db.exec(totalsQuery) })
			busy := sample(15*time.Second, 10*time.Millisecond, read)
			prepared := sample(5*time.Second, 10*time.Millisecond, func() { db.prepared("SELECT * FROM totals") })
			db.expect(oracle("totals", totalsQuery), "0")
			rate := float64(stop()) / time.Since(started).Seconds()

			b.ReportMetric(0, "ns/op")
			b.ReportMetric(rate, "writes/s")
			b.ReportMetric(query.median(), "ms-query")
			b.ReportMetric(busy.median(), "ms-read")
			b.ReportMetric(busy.quantile(0.99), "ms-read-p99")
			b.ReportMetric(prepared.median(), "ms-prepared")
			b.ReportMetric(idle.median(), "ms-idle")
			b.ReportMetric(afterWrite.median(), "ms-after-write")
			b.ReportMetric(query.median()/busy.median(), "x-faster")
		})
	}
}

// BenchmarkRefresh times REFRESH after a hundred changed orders, at two sizes of the source.
func BenchmarkRefresh(b *testing.B) {
	site := benchSite(b, "logical")
	var medians []float64
	for _, millions := range []int{1, 10} {
		db := site.newDatabase(b)
		shop := newShop(db, millions*1_000_000)
		db.stream("totals", totalsQuery)
		var refreshes timings
		for round := range 100 {
			db.exec(fmt.Sprintf(`INSERT INTO orders (customer, amount) SELECT 1 + floor(random() * %[1]d), 1 FROM generate_series(1, 70);
				UPDATE orders SET amount = amount + 1 WHERE id = ANY (ARRAY(SELECT 1 + %[3]d + n * (%[2]d / 20) FROM generate_series(0, 19) n));
				DELETE FROM orders WHERE id = ANY (ARRAY(SELECT 1000 + %[3]d + n * (%[2]d / 10) FROM generate_series(0, 9) n))`,
				shop.customers, shop.orders, round))
			refreshes.time(func() { db.exec("REFRESH STREAM TABLE totals") })
		}
		db.direct(b, "app").expect(oracle("totals", totalsQuery), "0")
		medians = append(medians, refreshes.median())
		b.ReportMetric(refreshes.median(), fmt.Sprintf("ms-at-%dM", millions))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medians[1]/medians[0], "x-at-10M")
}
