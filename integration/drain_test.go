package integration

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet/cmd/freshet/localpg"
)

func TestSIGTERMLetsOpenTransactionsFinishWithinADeadline(t *testing.T) {
	t.Parallel()
	site := bareSite(t, "wal_level=logical", "fsync=off")
	require.NoError(t, site.addNode("--drain-timeout", "4s"))
	db := newSales(t, site)
	idle, prompt, slow := db.proxied(t, "app"), db.proxied(t, "app"), db.proxied(t, "app")
	prompt.exec("BEGIN")
	slow.exec("BEGIN; CREATE TABLE unfinished ()")
	pipelined := db.proxied(t, "app").conn.PgConn().StartPipeline(context.Background())
	pipelined.SendQueryParams("INSERT INTO sales VALUES ('p', 1)", nil, nil, nil, nil)
	pipelined.SendFlushRequest()
	require.NoError(t, pipelined.Flush())

	require.NoError(t, site.signal(syscall.SIGTERM))
	_, err := idle.conn.WaitForNotification(context.Background())
	require.True(t, hasCode(err, "57P01"), err)
	require.Equal(t, http.StatusServiceUnavailable, httpStatus("http://"+site.probes+"/readyz"))
	require.Equal(t, http.StatusOK, httpStatus("http://"+site.probes+"/healthz"))

	require.NoError(t, pipelined.Sync())
	require.NoError(t, pipelined.Close())
	prompt.expect(oracle("totals", salesQuery), "0")
	prompt.exec("INSERT INTO sales VALUES ('q', 1); COMMIT")
	require.NoError(t, site.wait())
	require.Error(t, slow.try("COMMIT"))
	db.direct(t, "app").expect("SELECT count(*), to_regclass('unfinished') FROM sales WHERE shop IN ('p', 'q')", "2|NULL")
}

// startHAProxy runs the configuration that docker-compose.yml uses, and returns its address.
func (f *fleet) startHAProxy() string {
	need(f.tb, "haproxy", "-v")
	address, err := localpg.FreeAddress()
	require.NoError(f.tb, err)
	health, err := localpg.FreeAddress()
	require.NoError(f.tb, err)
	balancer := exec.Command("haproxy", "-db", "-f", "../docker/haproxy.cfg")
	balancer.Env = []string{"LISTEN=" + address, "HEALTH=" + health}
	for i, m := range f.members {
		_, port, _ := net.SplitHostPort(m.probes)
		balancer.Env = append(balancer.Env, fmt.Sprintf("NODE%d=%s", i+1, m.listen), fmt.Sprintf("NODE%d_HTTP=%s", i+1, port))
	}
	require.NoError(f.tb, balancer.Start())
	f.tb.Cleanup(func() { _, _ = balancer.Process.Kill(), balancer.Wait() })
	eventually(f.tb, "HAProxy is ready", func() bool { return httpStatus("http://"+health+"/readyz") == http.StatusOK })
	return address
}

func TestARollingRestartBehindHAProxyShowsNoError(t *testing.T) {
	t.Parallel()
	f := newFleet(t, false, "fsync=off")
	url := f.site.url("app", f.startHAProxy(), f.name)
	f.exec(salesTable)
	connect(t, url).exec("CREATE STREAM TABLE totals" + differential + salesQuery)

	traffic := newTraffic(t)
	ctx := context.Background()
	var committed, reconnects atomic.Int64
	transact := func(conn *pgx.Conn) (began bool, err error) {
		session := &client{conn: conn}
		if err := session.try("BEGIN"); err != nil {
			return false, err
		}
		results, err := session.run(oracle("totals", salesQuery))
		if err == nil && string(results[0].Rows[0][0]) != "0" {
			return true, fmt.Errorf("a read differs from its query")
		} else if err == nil {
			err = session.try("INSERT INTO sales VALUES ('r', 1); COMMIT")
		}
		if err == nil {
			committed.Add(1)
		}
		return true, err
	}
	// Clients that never rest, and connect again when they are told to between two transactions.
	for range 3 {
		traffic.clients.Go(func() error {
			for traffic.ctx.Err() == nil {
				conn, err := pgx.Connect(ctx, url)
				began := true
				for ; err == nil && traffic.ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
					began, err = transact(conn)
				}
				if err != nil && (began || !hasCode(err, "57P01")) {
					return err
				}
				reconnects.Add(1)
			}
			return nil
		})
	}
	// Pools with no error handling at all: one whose connections rest, and one that renews them.
	for settings, pause := range map[string]time.Duration{"": 1200 * time.Millisecond, "?pool_max_conn_lifetime=200ms": 5 * time.Millisecond} {
		pool, err := pgxpool.New(ctx, url+settings)
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		traffic.clients.Go(func() (err error) {
			for ; err == nil && traffic.ctx.Err() == nil; time.Sleep(pause) {
				err = pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
					_, err := transact(conn.Conn())
					return err
				})
			}
			return err
		})
	}

	eventually(t, "the clients are at work", func() bool { return committed.Load() > 20 || traffic.failed() })
	for _, m := range f.members {
		require.NoError(t, m.stopNode(syscall.SIGTERM))
		f.awaitLeaderOtherThan(m)
		require.NoError(t, m.startNode())
		f.awaitMembers(f.members...)
	}
	require.Positive(t, reconnects.Load())
	require.NoError(t, traffic.stop())
	f.expect("SELECT count(*) FROM sales WHERE shop = 'r'", fmt.Sprint(committed.Load()))
}
