package integration

import (
	"fmt"
	"testing"
)

// writeMix is shop.write for pgbench.
var writeMix = map[string]int{
	"\\set c random(1, :orders / 100)\nINSERT INTO orders (customer, amount) VALUES (:c, 5)":                                           70,
	"\\set c random(1, :orders / 100)\n\\set o random(1, :orders)\nUPDATE orders SET amount = amount + 1, customer = :c WHERE id = :o": 15,
	"\\set o random(1, :orders)\nDELETE FROM orders WHERE id = :o":                                                                     5,
	"\\set c random(1, :orders / 100)\n\\set r random(0, 9)\nUPDATE customers SET region = concat('region ', :r::int) WHERE id = :c":   10,
}

// writerTurns is how often writers run with and without something, since a machine's speed drifts.
const writerTurns = 5

// BenchmarkWriters has eight writers run flat out while the README's table is kept fresh.
func BenchmarkWriters(b *testing.B) {
	rate := func(db *database) float64 {
		db.pgbench(b, db.site.server.Address, 8, 1, writeMix)
		return db.pgbench(b, db.site.server.Address, 8, 5, writeMix)
	}
	rates := map[string]float64{}
	for _, capture := range captureLevels {
		b.Run(capture[0], func(b *testing.B) {
			db := benchSite(b, capture[1]).newDatabase(b)
			newShop(db, *benchOrders)
			db.direct(b, "postgres").exec("CHECKPOINT")
			var bare, kept timings
			for range writerTurns {
				bare = append(bare, rate(db))
				db.exec("CREATE STREAM TABLE totals AS " + totalsQuery)
				kept = append(kept, rate(db))
				db.await(oracle("totals", totalsQuery), "0")
				db.exec("DROP STREAM TABLE totals")
				db.await("SELECT count(*) FROM freshet.sources", "0")
			}
			rates[capture[0]] = kept.median()
			record(b, "8 writers, "+capture[0], kept.median(), "no view", bare.median(), "k/s")
		})
	}
	b.Run("pg_ivm", func(b *testing.B) {
		db := extensionSite(b, "pg_ivm", benchSettings...).newDatabase(b)
		newShop(db, *benchOrders)
		db.direct(b, "postgres").exec("CREATE EXTENSION pg_ivm; SELECT pgivm.create_immv('totals', $$" + totalsQuery + "$$)")
		var theirs timings
		for range writerTurns {
			theirs = append(theirs, rate(db))
		}
		for _, capture := range captureLevels {
			record(b, "8 writers, "+capture[0], rates[capture[0]], "pg_ivm", theirs.median(), "k/s")
		}
	})
}

// BenchmarkCapture times one insert of a million rows from its commit until it is in the buffer.
func BenchmarkCapture(b *testing.B) {
	site := benchSite(b, "logical")
	db := site.newDatabase(b)
	newShop(db, 1000)
	db.stream("totals", totalsQuery)
	service := db.direct(b, "service")
	service.exec("SELECT pg_create_logical_replication_slot('theirs', 'pgoutput')")
	db.exec("INSERT INTO orders (customer, amount) SELECT n % 10, n % 100 FROM generate_series(1, 1000000) n")
	end := service.value("SELECT pg_current_wal_flush_lsn()")
	ours := service.once("SELECT freshet_private.fence('10 minutes')")
	var theirs timings
	theirs.time(func() {
		output(b, db.command(site.server.Address, "service", site.server.Program("pg_recvlogical"), "-d", db.name, "--slot", "theirs", "--start", "--endpos", end,
			"-o", "proto_version=1", "-o", "publication_names=freshet", "-f", "/dev/null", "--fsync-interval", "0"))
	})
	service.exec("SELECT pg_drop_replication_slot('theirs')")
	record(b, "Capture of a 1M-row insert", ours, "pg_recvlogical", theirs[0], "ms")
}

// BenchmarkCreate gives the materialized view the index that a stream table has by itself.
func BenchmarkCreate(b *testing.B) {
	db := benchSite(b, "logical").newDatabase(b)
	newShop(db, *benchOrders)
	db.stream("first", "SELECT count(*) FROM customers")
	for _, c := range [][3]string{
		{"10 groups of a join", totalsQuery, "region"}, {"a group for each customer", spendQuery, "customer"}, {"all orders", "SELECT id, customer, amount FROM orders", "id"},
	} {
		var ours, theirs timings
		for range 3 {
			theirs = append(theirs, db.once(fmt.Sprintf("CREATE MATERIALIZED VIEW theirs AS %s; CREATE INDEX ON theirs (%s)", c[1], c[2])))
			ours = append(ours, db.once("CREATE STREAM TABLE ours AS "+c[1]))
			db.exec("DROP MATERIALIZED VIEW theirs; DROP STREAM TABLE ours")
		}
		record(b, "Create, "+c[0], ours.median(), "a materialized view", theirs.median(), "ms")
	}
}

// BenchmarkAppendOnly refreshes extremes after a thousand inserts, and after the same rows are deleted, which reads their groups again.
func BenchmarkAppendOnly(b *testing.B) {
	db := benchSite(b, "replica").newDatabase(b)
	newShop(db, *benchOrders)
	db.stream("extremes", "SELECT customer, min(amount), max(amount) FROM orders GROUP BY 1")
	var appended, deleted timings
	for range 9 {
		db.exec("INSERT INTO orders (customer, amount) SELECT 10 * n, 1000 FROM generate_series(1, 1000) n")
		appended = append(appended, db.once("REFRESH STREAM TABLE extremes"))
		db.exec("DELETE FROM orders WHERE id > 1000000")
		deleted = append(deleted, db.once("REFRESH STREAM TABLE extremes"))
	}
	record(b, "Refresh of min and max, 1,000 inserts", appended.median(), "1,000 deletes", deleted.median(), "ms")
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
