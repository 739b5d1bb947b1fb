package integration

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestFrozenBucketsOutliveTheirRows(t *testing.T) {
	t.Parallel()
	eachCapture(t, func(t *testing.T, db *database) {
		const query = "SELECT shop, date_trunc('day', at) AS day, sum(amount) FROM sales GROUP BY 1, 2"
		const read = "SELECT current_date - day::date, sum FROM daily"
		db.exec("CREATE TABLE sales (shop text, at timestamptz, amount int)")
		db.stream("daily", query)
		db.stream("totals", salesQuery)
		db.exec("INSERT INTO sales SELECT 'a', current_date - age, 1 FROM unnest('{1,20,30}'::int[]) age")
		db.fails("SELECT freshet.add_refresh_policy('totals', '1s', '10 days')", "0A000")
		db.fails("SELECT freshet.add_refresh_policy('daily', '1s', '1 hour')", "22023")
		db.proxied(t, "guest").fails("SELECT freshet.add_refresh_policy('daily', '1s', '10 days')", "42501")
		db.exec("SELECT freshet.add_refresh_policy('daily', schedule_interval => '1 hour', start_offset => '10 days', end_offset => '1 hour'); DELETE FROM sales WHERE at < current_date - 25")
		require.Contains(t, strings.Join(db.notices, "\n"), "end_offset is not needed")
		db.expect("SELECT schedule, start_offset FROM freshet.stream_tables WHERE name = 'daily'", "01:00:00|10 days")

		db.exec("UPDATE sales SET amount = amount + 1; INSERT INTO sales VALUES ('a', current_date - 40, 1)")
		kept := []string{"1|2", "20|1", "30|1"}
		db.expect(read, kept...)
		db.expect("SET LOCAL freshet.on_fallback = 'recompute'; SET LOCAL freshet.max_wait = 0; UPDATE sales SET amount = amount; "+read, kept...)
		db.stream("above", "SELECT sum(sum) FROM daily")
		for _, upheaval := range []string{
			"REFRESH STREAM TABLE daily", "REFRESH STREAM TABLE daily FULL", "UPDATE sales SET amount = amount; REFRESH STREAM TABLE daily",
			"ALTER TABLE sales RENAME TO takings; REFRESH STREAM TABLE daily", "SELECT freshet.remove_refresh_policy('daily')",
		} {
			db.exec(upheaval)
			db.await(read, strings.Join(kept, "\n"))
			db.direct(t, "app").expect(read, kept...)
		}
		db.await("TABLE above", "4")
		db.fails("CREATE OR REPLACE STREAM TABLE daily AS SELECT shop, date_trunc('week', at) AS day, sum(amount) FROM takings GROUP BY 1, 2", "55000")
		db.exec("SELECT freshet.unfreeze('daily')")
		db.expect(read, "1|2", "20|2", "40|1")
	})
}

func TestBucketsFreezeWhileNothingChanges(t *testing.T) {
	t.Parallel()
	db := triggerSite(t).newDatabase(t)
	db.exec("CREATE TABLE ticks AS SELECT now() AS at")
	db.exec("CREATE STREAM TABLE seconds" + differential + "SELECT date_trunc('second', at), count(*) FROM ticks GROUP BY 1")
	db.stream("above", "TABLE seconds")
	const policy = "SELECT freshet.add_refresh_policy('seconds', '100ms', '2s')"
	db.fails(policy, "2BP01")
	db.exec("DROP STREAM TABLE above; " + policy)
	db.await("SELECT frozen_before > (TABLE ticks) FROM freshet.stream_tables", "t")
	db.exec("TRUNCATE ticks")
	db.exec("REFRESH STREAM TABLE seconds")
	db.expect("SELECT count FROM seconds", "1")
}

// heard returns the notifications that arrive before one of its own.
func (c *client) heard() (payloads []string) {
	c.exec("NOTIFY alerts, 'end'")
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for {
		notification, err := c.conn.WaitForNotification(ctx)
		require.NoError(c.t, err)
		if notification.Payload == "end" {
			return payloads
		}
		payloads = append(payloads, notification.Payload)
	}
}

func TestAnAlertFiresOnceForEachCrossing(t *testing.T) {
	t.Parallel()
	eachCapture(t, func(t *testing.T, db *database) {
		db.exec(salesTable)
		db.stream("totals", "SELECT shop, sum(amount) AS total, count(*) FROM sales GROUP BY shop")
		db.exec("LISTEN alerts; SELECT freshet.add_alert('big', 'totals', 'totals.total > 4 -- a lot', 'alerts')")
		db.fails("SELECT freshet.add_alert('big', 'totals', 'true', 'alerts')", "42710")
		db.fails("SELECT freshet.add_alert('odd', 'totals', 'totl > 4', 'alerts')", "42703")
		db.fails("SELECT freshet.add_alert('odd', 'totals', 'total', 'alerts')", "42804")
		guest := db.proxied(t, "guest")
		guest.fails("SELECT freshet.add_alert('spy', 'totals', 'true', 'alerts')", "42501")
		guest.fails("SELECT freshet.remove_alert('big')", "42501")
		guest.expect("TABLE freshet.alerts")

		after := func(change, refresh string) []string {
			db.exec(change)
			db.exec("REFRESH STREAM TABLE totals " + refresh)
			return db.heard()
		}
		require.Equal(t, []string{`{"key": {"shop": "a"}, "row": {"shop": "a", "count": 3, "total": 5}, "alert": "big", "stream_table": "public.totals"}`},
			after("INSERT INTO sales VALUES ('a', 2), ('b', 1), ('c', 1)", ""))
		require.Empty(t, after("INSERT INTO sales VALUES ('a', 2)", "FULL"))
		require.Empty(t, after("INSERT INTO sales VALUES ('a', -7)", ""))
		require.Len(t, after("INSERT INTO sales VALUES ('a', 7), (NULL, 9)", "FULL"), 2)
		require.Equal(t, []string{`{"alert": "big", "stream_table": "public.totals"}`}, after("INSERT INTO sales VALUES (repeat('x', 9000), 9)", ""))
		require.Empty(t, after("SELECT freshet.remove_alert('big'); INSERT INTO sales VALUES ('d', 9)", ""))
		db.expect("SELECT count(*) FROM pg_trigger WHERE tgname ~ 'alerts'", "0")
	})
}

func TestAnAlertFiresOnceAcrossLeaders(t *testing.T) {
	t.Parallel()
	f := newFleet(t, false, "fsync=off")
	f.exec(salesTable)
	f.via(f.members[0]).exec("CREATE STREAM TABLE totals" + differential + salesQuery)
	f.exec("LISTEN alerts; SELECT freshet.add_alert('big', 'totals', 'total >= 10', 'alerts')")
	const shops = 150
	for n := range shops {
		f.exec(fmt.Sprintf("INSERT INTO sales SELECT 'shop ' || n, 5 FROM generate_series(%d, %d) n WHERE n >= 0", n-2, n))
		if time.Sleep(10 * time.Millisecond); n%50 == 25 {
			f.awaitMembers(f.members...)
			old := f.leader()
			require.NoError(t, old.stopNode(syscall.SIGKILL))
			require.NoError(t, old.startNode())
		}
	}
	f.await(oracle("totals", salesQuery), "0")
	payloads := f.heard()
	require.Len(t, payloads, shops-1)
	for n := range shops - 1 {
		require.Contains(t, strings.Join(payloads, ""), fmt.Sprintf(`"key": {"shop": "shop %d"}`, n))
	}
}

func TestAnAlertIsNotRepeatedAfterACrash(t *testing.T) {
	t.Parallel()
	site := ownSite(t, "wal_writer_delay=10s", "bgwriter_lru_maxpages=0")
	db := site.newDatabase(t)
	db.exec(salesTable)
	db.exec("CREATE STREAM TABLE totals" + differential + salesQuery)
	db.exec("LISTEN alerts; SELECT freshet.add_alert('big', 'totals', 'total >= 10', 'alerts')")
	db.exec("INSERT INTO sales VALUES ('a', 10)")
	_, err := db.conn.WaitForNotification(t.Context())
	require.NoError(t, err)
	require.NoError(t, site.stopNode(syscall.SIGKILL))
	require.NoError(t, site.server.Control(t.Context(), "restart", "--mode=immediate"))
	db.direct(t, "app").expect("TABLE totals", "a|13", "b|5") // so no later refresh finds the crossing
}
