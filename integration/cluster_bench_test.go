package integration

import (
	"flag"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var saturationSpell = flag.Duration("saturate", 10*time.Minute, "how long BenchmarkSaturation keeps every core busy")

// busyFleet is three nodes in front of the README's stream table, under its writers.
func busyFleet(b *testing.B, perSecond int) (f *fleet, stop func() int64) {
	f = newFleet(b, false, benchSettings...)
	shop := newShop(f.database, 1_000_000)
	f.via(f.members[0]).exec("CREATE STREAM TABLE totals AS " + totalsQuery)
	return f, shop.start(load{writers: 8, perSecond: perSecond})
}

// BenchmarkFailover times the longest pause between two reads on the fast path, through a follower, as the leader goes.
func BenchmarkFailover(b *testing.B) {
	f, stop := busyFleet(b, 2500)
	b.ReportMetric(0, "ns/op")
	for _, way := range []struct {
		name   string
		signal syscall.Signal
	}{{"kill", syscall.SIGKILL}, {"freeze", syscall.SIGSTOP}, {"handover", syscall.SIGTERM}} {
		var pauses timings
		for range 10 {
			old := f.leader()
			reader := f.via(f.others(old)[0])
			read := func() { reader.exec("SELECT * FROM totals") }
			sample(2*time.Second, 10*time.Millisecond, read)
			require.NoError(b, old.signal(way.signal))
			pauses = append(pauses, slices.Max(sample(2*time.Second, time.Millisecond, read)))
			require.NotSame(b, old, f.leader())
			reader.expect(oracle("totals", totalsQuery), "0")
			require.NoError(b, old.stopNode(syscall.SIGKILL))
			require.NoError(b, old.startNode())
			f.awaitMembers(f.members...)
		}
		b.Log(way.name, pauses)
		b.ReportMetric(pauses.median(), "ms-"+way.name)
		b.ReportMetric(slices.Max(pauses), "ms-"+way.name+"-worst")
	}
	stop()
}

// BenchmarkSaturation counts elections while writers run flat out beside two busy queries for each core.
func BenchmarkSaturation(b *testing.B) {
	f, stop := busyFleet(b, 1_000_000)
	service := f.direct(b, "service")
	const term = "SELECT term FROM freshet_private.leader"
	before, _ := strconv.Atoi(service.value(term))
	traffic := newTraffic(b)
	for range 2 * runtime.NumCPU() {
		traffic.keep(f.site.url("app", f.site.server.Address, f.name), 0, func(c *client) error {
			return c.try("SELECT count(*) FROM (SELECT generate_series(1, 10000000)) n")
		})
	}
	reader := f.via(f.others(f.leader())[0])
	reader.exec("SET freshet.on_fallback = 'recompute'")
	reads := sample(*saturationSpell, 100*time.Millisecond, func() { reader.exec("SELECT * FROM totals") })
	require.NoError(b, traffic.stop())
	after, _ := strconv.Atoi(service.value(term))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(stop())/saturationSpell.Seconds(), "writes/s")
	b.ReportMetric(reads.median(), "ms-read")
	b.ReportMetric(float64(after-before), "elections")
}

// BenchmarkLargeTransaction reports the node's peak memory over one transaction of ten million rows. It needs Linux.
func BenchmarkLargeTransaction(b *testing.B) {
	site := benchSite(b, "logical")
	db := site.newDatabase(b)
	const query = "SELECT shop, count(*), sum(amount), max(note) FROM bulk GROUP BY 1"
	db.exec("CREATE TABLE bulk (shop int, amount int, note text)")
	db.exec("CREATE STREAM TABLE totals AS " + query)
	db.exec("INSERT INTO bulk SELECT n % 1000, n, md5(n::text) FROM (SELECT generate_series(1, 10000000)) s (n)")
	var captured timings
	captured.time(func() { db.direct(b, "service").expect("SELECT freshet_private.fence('10 minutes')", "t") })
	db.await(oracle("totals", query), "0")

	peak, measured := site.peakMiB(b)
	require.True(b, measured)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(captured[0]/1000, "s-capture")
	b.ReportMetric(peak, "MiB-peak")
}
