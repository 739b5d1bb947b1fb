package integration

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var soakSpell = flag.Duration("soak", 30*time.Minute, "how long BenchmarkSoak runs")

// BenchmarkRelay sends statements that name no stream table through Freshet and through PgBouncer, in turns.
func BenchmarkRelay(b *testing.B) {
	site := benchSite(b, "logical")
	db := site.newDatabase(b)
	db.exec(salesTable + "; CREATE TABLE copied (LIKE sales)")
	db.stream("totals", salesQuery)
	output(b, db.command(site.server.Address, "app", site.server.Program("pgbench"), "-i", "-q", "-s", "10"))
	pooler := site.startPgBouncer(b, site.server.Address, "session")
	race := func(work, unit string, measure func(address string) float64) {
		var ours, theirs timings
		for range 3 {
			ours, theirs = append(ours, measure(site.listen)), append(theirs, measure(pooler))
		}
		record(b, work, ours.median(), "PgBouncer", theirs.median(), unit)
	}
	for _, clients := range []int{1, 16} {
		race(fmt.Sprintf("pgbench -S, %d at a time", clients), "k/s", func(address string) float64 {
			return db.pgbench(b, address, clients, 2, nil, "-S", "-M", "simple")
		})
	}
	rows := bytes.Repeat([]byte(strings.Repeat("x", 90)+"\t12345\n"), 1_000_000)
	for _, way := range []string{"FROM STDIN", "TO STDOUT"} {
		race("COPY "+way+", 1M rows", "ms", func(address string) float64 {
			c := connect(b, site.url("app", address, db.name))
			var err error
			var t timings
			if way == "FROM STDIN" {
				c.exec("TRUNCATE copied")
				t.time(func() {
					_, err = c.conn.PgConn().CopyFrom(context.Background(), bytes.NewReader(rows), "COPY copied "+way)
				})
			} else {
				t.time(func() { _, err = c.conn.PgConn().CopyTo(context.Background(), io.Discard, "COPY copied "+way) })
			}
			require.NoError(b, err)
			return t[0]
		})
	}
}

// cpuSeconds returns the time that a Linux process has run.
func cpuSeconds(b *testing.B, pid string) (seconds float64) {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	require.NoError(b, err)
	for _, field := range strings.Fields(string(stat))[13:15] {
		ticks, err := strconv.ParseFloat(field, 64)
		require.NoError(b, err)
		seconds += ticks / 100
	}
	return seconds
}

// BenchmarkIdleTables has writers run flat out on ten stream tables, alone and beside a thousand that have a quiet source each.
func BenchmarkIdleTables(b *testing.B) {
	site := benchSite(b, "logical")
	db, few := site.newDatabase(b), benchSite(b, "logical").newDatabase(b)
	create := func(db *database, tables int) {
		for n := range tables {
			db.exec(fmt.Sprintf(`CREATE TABLE source%[1]d AS SELECT 1 AS shop, 1 AS amount;
				CREATE STREAM TABLE totals%[1]d AS SELECT shop, sum(amount) FROM source%[1]d GROUP BY 1 WITH NO DATA`, n))
		}
		eventually(b, "all are loaded", func() bool {
			time.Sleep(time.Second)
			return db.direct(b, "service").value("SELECT count(*) FROM freshet_private.progress WHERE frontier IS NULL") == "0"
		})
	}
	writes := map[string]int{}
	for n := range 10 {
		writes[fmt.Sprintf("\\set s random(1, 100)\nINSERT INTO source%d VALUES (:s, 1)", n)] = 1
	}
	create(few, 10)
	create(db, 1010)
	admin := db.direct(b, "postgres")
	admin.exec("VACUUM ANALYZE")
	admin.exec("CHECKPOINT")
	var alone, beside timings
	for range writerTurns {
		alone, beside = append(alone, few.pgbench(b, few.site.server.Address, 8, 5, writes)), append(beside, db.pgbench(b, site.server.Address, 8, 5, writes))
	}
	record(b, "Writers of 10 stream tables beside 1,000 idle ones", beside.median(), "the 10 alone", alone.median(), "k/s")

	admin.exec("VACUUM ANALYZE")
	time.Sleep(5 * time.Minute) // until autovacuum has been round, and the leader has looked at each table once more
	const spell = 60 * time.Second
	sessions := admin.rows("SELECT pid FROM pg_stat_activity WHERE usename = 'service'")
	used := func() (node, postgres float64) {
		for _, pid := range sessions {
			postgres += cpuSeconds(b, pid)
		}
		return cpuSeconds(b, fmt.Sprint(site.process.Process.Pid)), postgres
	}
	start := admin.value("SELECT pg_current_wal_lsn()")
	nodeBefore, postgresBefore := used()
	time.Sleep(spell)
	node, postgres := used()
	written, _ := strconv.ParseFloat(admin.value("SELECT pg_current_wal_lsn() - '"+start+"'"), 64)
	b.ReportMetric(100*(node-nodeBefore)/spell.Seconds(), "%core-node")
	b.ReportMetric(100*(postgres-postgresBefore)/spell.Seconds(), "%core-its-sessions")
	b.ReportMetric(written/spell.Seconds(), "WAL-B/s")
}

// BenchmarkIdleConnections reports the node's memory for each of 2,000 clients that have run a statement.
func BenchmarkIdleConnections(b *testing.B) {
	const clients = 2000
	site := ownSite(b, fmt.Sprint("max_connections=", clients+50))
	db := newSales(b, site)
	before := site.memoryMiB(b, "RssAnon")
	for range clients {
		db.proxied(b, "app").exec("SELECT repeat('x', 50000) FROM sales")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric((site.memoryMiB(b, "RssAnon")-before)*1024/clients, "KiB/connection")
}

// BenchmarkSoak reads the README's table under its writers, and logs ten times what must stay flat.
func BenchmarkSoak(b *testing.B) {
	site := benchSite(b, "logical")
	db := site.newDatabase(b)
	shop := newShop(db, 1_000_000)
	db.exec("CREATE STREAM TABLE totals AS " + totalsQuery)
	stop := shop.start(load{writers: 8, perSecond: 2500})
	for part := range 10 {
		reads := sample(*soakSpell/10, 10*time.Millisecond, func() { db.exec("SELECT * FROM totals") })
		b.Logf("%v: read %.1f ms, p99 %.1f ms, node %.0f MiB; MiB of buffers|state|table|catalog: %s", *soakSpell/10*time.Duration(part+1),
			reads.median(), reads.quantile(0.99), site.memoryMiB(b, "RssAnon"), db.value(`
			SELECT round(sum(size) FILTER (WHERE relname ~ '_buffer$'), 1), round(sum(size) FILTER (WHERE relname ~ '_state_'), 1),
			       round(sum(size) FILTER (WHERE relname = 'totals'), 1),
			       round(sum(size) FILTER (WHERE relnamespace = 'freshet_private'::regnamespace AND relname !~ '_buffer$'), 1)
			FROM pg_class, LATERAL (SELECT pg_total_relation_size(oid) / 1048576.0) s (size) WHERE relkind = 'r'`))
	}
	db.expect(oracle("totals", totalsQuery), "0")
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(stop())/soakSpell.Seconds(), "writes/s")
}
