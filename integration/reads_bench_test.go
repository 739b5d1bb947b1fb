package integration

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkRealTimeRead reads the README's stream table, with default options.
func BenchmarkRealTimeRead(b *testing.B) {
	for _, capture := range captureLevels {
		b.Run(capture[0], func(b *testing.B) {
			db := benchSite(b, capture[1]).newDatabase(b)
			shop := newShop(db, *benchOrders)
			db.exec("CREATE STREAM TABLE totals AS " + totalsQuery)
			read := func() { db.exec("SELECT * FROM totals") }
			idle := sample(time.Second, time.Millisecond, read)
			var afterWrite timings
			for range 300 {
				db.exec("INSERT INTO orders (customer, amount) VALUES (1, 1)")
				afterWrite.time(read)
				time.Sleep(5 * time.Millisecond)
			}

			started, stop := time.Now(), shop.start(load{writers: 8, perSecond: 2500})
			query := sample(4*time.Second, 10*time.Millisecond, func() { db.exec(totalsQuery) })
			busy := sample(8*time.Second, 10*time.Millisecond, read)
			prepared := sample(4*time.Second, 10*time.Millisecond, func() { db.prepared("SELECT * FROM totals") })
			db.expect(oracle("totals", totalsQuery), "0")
			rate := float64(stop()) / time.Since(started).Seconds()

			b.ReportMetric(rate, "writes/s")
			b.ReportMetric(idle.median(), "ms-idle")
			b.ReportMetric(afterWrite.median(), "ms-after-write")
			record(b, "Read at 2,500 writes/s, "+capture[0], busy.median(), "its query", query.median(), "ms")
			record(b, "  prepared", prepared.median(), "its query", query.median(), "ms")
			record(b, "  99th percentile", busy.quantile(0.99), "the median", busy.median(), "ms")
		})
	}
}

const spendQuery = "SELECT customer, count(*), sum(amount) FROM orders GROUP BY 1"

// BenchmarkPointReads looks up one customer by an index.
func BenchmarkPointReads(b *testing.B) {
	for _, capture := range captureLevels {
		b.Run(capture[0], func(b *testing.B) {
			db := benchSite(b, capture[1]).newDatabase(b)
			shop := newShop(db, *benchOrders)
			db.exec("CREATE STREAM TABLE spend AS " + spendQuery + "; CREATE STREAM TABLE stored WITH (materialized_only = true) AS " + spendQuery)
			db.exec("CREATE TABLE plain AS TABLE spend; CREATE INDEX ON spend (customer); CREATE INDEX ON stored (customer); CREATE INDEX ON plain (customer); ANALYZE plain")
			rate := func(table string, clients, seconds int) float64 {
				return db.pgbench(b, db.site.listen, clients, seconds, map[string]int{"\\set c random(1, :orders / 100)\nSELECT * FROM " + table + " WHERE customer = :c": 1})
			}
			rates := map[string]timings{}
			for range 3 {
				for _, table := range []string{"plain", "spend", "stored"} {
					rates[table] = append(rates[table], rate(table, 1, 1))
				}
			}
			record(b, "Point read, nothing pending, "+capture[0], 1/rates["spend"].median(), "a plain table", 1/rates["plain"].median(), "ms")
			record(b, "  materialized_only", 1/rates["stored"].median(), "a plain table", 1/rates["plain"].median(), "ms")
			stop := shop.start(load{writers: 8, perSecond: 2500})
			record(b, "  16 clients at 2,500 writes/s", rate("spend", 16, 15), "a plain table", rate("plain", 16, 5), "k/s")
			stop()
		})
	}
}

// BenchmarkScans reads a stream table of all orders with a hundred changes pending.
func BenchmarkScans(b *testing.B) {
	db := benchSite(b, "logical").newDatabase(b)
	newShop(db, *benchOrders)
	db.stream("large", "SELECT id, customer, amount FROM orders")
	db.exec("CREATE TABLE plain AS TABLE large; CREATE INDEX ON plain (amount); CREATE INDEX ON plain (customer); CREATE INDEX ON large (amount); CREATE INDEX ON large (customer)")
	db.exec("VACUUM ANALYZE plain, large")
	db.exec(fmt.Sprintf("UPDATE orders SET amount = amount + 1 WHERE id %% %d = 0", *benchOrders/50))
	db.exec("SET freshet.max_wait = '10min'; SELECT count(*) FROM large") // waits until capture has read past all that loading
	for _, read := range [][3]string{
		{"Top 10 of all orders, 100 changes pending", "SELECT * FROM %s ORDER BY amount LIMIT 10", "large_amount_idx"},
		{"  index join", "SELECT sum(amount) FROM %s JOIN customers c ON c.id = customer WHERE c.id = 7", "large_customer_idx"},
		{"  all rows to the client", "COPY (TABLE %s) TO STDOUT", "Seq Scan"},
		{"  sum of all rows", "SELECT sum(amount) FROM %s", "Seq Scan"},
	} {
		median := func(table string) float64 {
			return sample(1500*time.Millisecond, 0, func() { db.exec(fmt.Sprintf(read[1], table)) }).median()
		}
		if read[2] != "Seq Scan" {
			require.Contains(b, db.value("EXPLAIN "+fmt.Sprintf(read[1], "large")), read[2])
		}
		record(b, read[0], median("large"), "a plain table", median("plain"), "ms")
	}
	db.exec("REFRESH STREAM TABLE large")
	sum := func(table string) float64 {
		return sample(1500*time.Millisecond, 0, func() { db.exec("SELECT sum(amount) FROM " + table) }).median()
	}
	record(b, "  with nothing pending", sum("large"), "a plain table", sum("plain"), "ms")
}

// BenchmarkDashboard reads an hourly rollup of 1,000 devices while 2,500 rows a second arrive in the open bucket.
func BenchmarkDashboard(b *testing.B) {
	const (
		query = "SELECT time_bucket('1 hour', at) AS hour, device, count(*), avg(value), min(value), max(value) FROM readings GROUP BY 1, 2"
		fill  = "INSERT INTO readings SELECT '2027-01-02 12:00+00'::timestamptz + random() * interval '1 hour', n %% 1000, random() * 100 FROM generate_series(%d, %d) n"
	)
	db := newHypertable(b, extensionSite(b, "timescaledb", benchSettings...))
	db.exec("CREATE INDEX ON readings (device, at); INSERT INTO readings SELECT '2027-01-02 00:00+00'::timestamptz + h * interval '1 hour', n, 1 FROM generate_series(0, 11) h, generate_series(0, 999) n")
	db.exec("CREATE MATERIALIZED VIEW theirs WITH (timescaledb.continuous, timescaledb.materialized_only = false) AS " + query)
	held := 0
	for _, rows := range []int{750_000, 4_500_000} {
		db.exec("DROP STREAM TABLE IF EXISTS ours")
		db.await("SELECT count(*) FROM freshet.sources", "0")
		db.exec(fmt.Sprintf(fill, held+1, rows))
		db.exec("VACUUM ANALYZE readings")
		db.exec("CREATE STREAM TABLE ours AS " + query + "; CREATE INDEX ON ours (device, hour); CREATE INDEX ON ours (hour)")
		held = rows
		traffic := newTraffic(b)
		traffic.keep(db.site.url("app", db.site.server.Address, db.name), 9*time.Millisecond, func(writer *client) error {
			first := rand.IntN(1000)
			return writer.try(fmt.Sprintf(fill, first+1, first+25))
		})
		for _, read := range [][2]string{{"all devices", "hour = '2027-01-02 12:00+00'"}, {"one device", "device = 7"}} {
			median := func(table string) float64 {
				return sample(3*time.Second, 10*time.Millisecond, func() { db.prepared("SELECT * FROM " + table + " WHERE " + read[1]) }).median()
			}
			record(b, fmt.Sprintf("Dashboard, %d rows in the open bucket, %s", rows, read[0]), median("ours"), "TimescaleDB", median("theirs"), "ms")
		}
		require.NoError(b, traffic.stop())
		db.expect(oracle("ours", "TABLE theirs"), "0")
	}
}
