package integration

import (
	"context"
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

const differential = " WITH (schedule = '100ms', refresh_mode = 'differential') AS "

// readMany has two sessions run an oracle, one prepared and one not, and fails on any wrong read.
func readMany(t *testing.T, db *database, oracle string, reads int) {
	var readers errgroup.Group
	for _, prepared := range []bool{false, true} {
		reader := db.proxied(t, "app")
		readers.Go(func() error {
			for n := range reads / 2 {
				var wrong string
				if prepared {
					if err := reader.conn.QueryRow(context.Background(), "SELECT ("+oracle+")::text").Scan(&wrong); err != nil {
						return err
					}
				} else if results, err := reader.run(oracle); err != nil {
					return err
				} else {
					wrong = string(results[0].Rows[0][0])
				}
				if wrong != "0" {
					return fmt.Errorf("read %d differs from its query in %s rows", n, wrong)
				}
			}
			return nil
		})
	}
	require.NoError(t, readers.Wait())
}

func TestNoReadIsWrongUnderSixWriters(t *testing.T) {
	eachCapture(t, func(t *testing.T, db *database) {
		stop := newShop(db, 2000).start(load{writers: 6, perSecond: 600, mixed: true})
		db.exec("CREATE STREAM TABLE totals" + differential + totalsQuery)
		readMany(t, db, oracle("totals", totalsQuery), 3000)
		t.Log("3000 reads beside", stop(), "transactions")

		db.direct(t, "app").await(oracle("totals", totalsQuery), "0")
		db.expect("SELECT count(*) FROM freshet.refresh_history WHERE action = 'full' OR error IS NOT NULL", "0")
		service := db.direct(t, "service")
		for _, source := range service.rows("SELECT id FROM freshet_private.sources") {
			service.await("SELECT count(*) FROM freshet_private.s"+source+"_buffer", "0")
		}
	})
}

func TestStatefulPlansStayExactUnderWriters(t *testing.T) {
	const query = `SELECT c.id, max(o.amount), rank() OVER (PARTITION BY c.region ORDER BY count(o.id))
		FROM customers c LEFT JOIN orders o ON o.customer = c.id AND o.amount > (SELECT avg(amount) + 45 FROM orders) GROUP BY c.id`
	eachCapture(t, func(t *testing.T, db *database) {
		stop := newShop(db, 2000).start(load{writers: 6, perSecond: 300, mixed: true})
		db.exec("CREATE STREAM TABLE ranked" + differential + query)
		readMany(t, db, oracle("ranked", query), 300)
		stop()
	})
}

func TestKillingTheNodeLosesAndDoublesNothing(t *testing.T) {
	for _, level := range []string{"logical", "replica"} {
		t.Run(level, func(t *testing.T) {
			site := ownSite(t, "wal_level="+level)
			db := site.newDatabase(t)
			stop := newShop(db, 2000).start(load{writers: 6, perSecond: 1000, mixed: true})
			db.exec("CREATE STREAM TABLE totals" + differential + totalsQuery)
			db.stream("copied", "SELECT * FROM orders") // keeps every change since its creation in the buffer
			for range 5 {
				readMany(t, db, oracle("totals", totalsQuery), 40)
				require.NoError(t, site.stopNode(syscall.SIGKILL))
				require.NoError(t, site.startNode())
			}
			stop()

			direct := db.direct(t, "app")
			direct.await(oracle("totals", totalsQuery), "0")
			db.client = db.proxied(t, "app")
			db.exec("REFRESH STREAM TABLE copied")
			direct.agrees("copied", "TABLE orders")
			direct.expect("SELECT DISTINCT action FROM freshet.refresh_history WHERE action = 'full' OR error IS NOT NULL")
		})
	}
}

func TestReadsSurviveACrashOfPostgresAndAnXidWraparound(t *testing.T) {
	site, ctx := ownSite(t, "wal_level=logical"), context.Background()
	require.NoError(t, site.stopNode(syscall.SIGTERM))
	// Transaction ids jump by less than 2^31 at a time, with everything frozen in between.
	for _, xid := range []string{"1073741824", "2147483648", "3221225472", "4293918720"} {
		advanceXid(t, site, xid)
	}
	admin := connect(t, site.server.URL(site.server.Address, "postgres"))
	admin.exec(`DO $$ BEGIN WHILE pg_current_xact_id()::text::bigint < 4294967296 - 400 LOOP COMMIT; END LOOP; END $$`)
	require.NoError(t, site.startNode())

	db := site.newDatabase(t)
	shop := newShop(db, 2000)
	db.exec("CREATE STREAM TABLE totals" + differential + totalsQuery)
	db.expect("SELECT pg_current_xact_id() < '4294967296'", "t")
	stop := shop.start(load{writers: 6, perSecond: 1000, mixed: true})
	eventually(t, "the ids have wrapped", func() bool {
		readMany(t, db, oracle("totals", totalsQuery), 100)
		return db.value("SELECT pg_current_xact_id() > '4294967500'") == "t"
	})
	stop()

	db.exec("INSERT INTO orders (customer, amount) VALUES (1, 1)")
	require.NoError(t, site.server.Control(ctx, "restart", "--mode=immediate"))
	db.client = db.proxied(t, "app")
	db.exec("INSERT INTO orders (customer, amount) VALUES (2, 2)")
	db.expect(oracle("totals", totalsQuery), "0")
	db.expect("SELECT DISTINCT action FROM freshet.refresh_history WHERE action = 'full'")
}

func advanceXid(t *testing.T, site *site, xid string) {
	ctx := context.Background()
	admin := connect(t, site.server.URL(site.server.Address, "postgres"))
	admin.exec("ALTER DATABASE template0 ALLOW_CONNECTIONS true")
	require.NoError(t, site.server.Control(ctx, "stop"))
	require.NoError(t, site.server.Run(ctx, "pg_resetwal", "--next-transaction-id="+xid))
	require.NoError(t, site.server.Control(ctx, "start"))
	for _, name := range []string{"template0", "template1", "postgres"} {
		session := connect(t, site.server.URL(site.server.Address, name))
		session.exec("VACUUM FREEZE")
		require.NoError(t, session.conn.Close(ctx))
	}
}
