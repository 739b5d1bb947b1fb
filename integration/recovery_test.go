package integration

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNodesFollowAPromotedStandby(t *testing.T) {
	t.Parallel()
	ctx := context.Background()
	site := bareSite(t, "wal_level=logical", "fsync=off")
	admin := connect(t, site.server.URL(site.server.Address, "postgres"))
	version, _ := strconv.Atoi(admin.value("SHOW server_version_num"))
	keepsSlots := version >= 170000
	settings := []string{"hot_standby_feedback=on"}
	if keepsSlots {
		settings = append(settings, "sync_replication_slots=on")
	}
	standby, err := site.server.StartStandby(ctx, settings...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, standby.Remove()) })
	if keepsSlots {
		admin.exec("ALTER SYSTEM SET synchronized_standby_slots = 'standby'")
		admin.exec("SELECT pg_reload_conf()")
	}
	// The standby comes first, so a node that took the first host to answer would fail.
	require.NoError(t, site.addNode("--upstream", site.url("service", standby.Address+","+site.server.Address, "postgres")))

	db := site.newDatabase(t)
	shop := newShop(db, 2000)
	db.exec("CREATE STREAM TABLE totals" + differential + totalsQuery)
	db.stream("copied", "SELECT * FROM orders")
	// A promotion only sometimes leaves an unlogged sequence that has to be dropped.
	db.expect("SELECT relname FROM pg_class c JOIN pg_depend ON refobjid = c.oid WHERE relkind = 'S' AND relpersistence = 'u'")
	traffic := newTraffic(t)
	traffic.write(shop, site.url("app", site.listen, db.name), 1)
	traffic.read(site.url("app", site.listen, db.name), &traffic.reads)

	replica := connect(t, standby.URL(standby.Address, "postgres"))
	loaded := admin.value("SELECT pg_current_wal_insert_lsn()")
	replica.await("SELECT pg_last_wal_replay_lsn() >= '"+loaded+"'", "t")
	if keepsSlots {
		eventually(t, "the standby has the slot", func() bool {
			admin.exec("SELECT pg_log_standby_snapshot()")
			return replica.value("SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary") == "1"
		})
	}
	failed := site.server
	require.NoError(t, failed.Control(ctx, "stop", "--mode=immediate"))
	require.NoError(t, standby.Control(ctx, "promote"))
	*failed, *standby = *standby, *failed
	t.Cleanup(func() { require.NoError(t, standby.Control(ctx, "start")) })

	written := traffic.writes.Load()
	eventually(t, "writes go to the new primary", func() bool { return traffic.writes.Load() > written+50 || traffic.failed() })
	db.client = db.proxied(t, "app")
	db.await(oracle("totals", totalsQuery), "0")
	db.await(oracle("copied", "TABLE orders"), "0")
	require.NoError(t, traffic.stop())
	db.direct(t, "app").await(oracle("totals", totalsQuery), "0")
	db.expect("SELECT count(*) = 0 FROM freshet.refresh_history WHERE action = 'full'", map[bool]string{true: "t", false: "f"}[keepsSlots])
}

func TestAnInvalidatedSlotEndsInARebuild(t *testing.T) {
	t.Parallel()
	site := ownSite(t, "wal_level=logical", "fsync=off", "max_slot_wal_keep_size=32MB")
	db := newSales(t, site)
	admin := db.direct(t, "postgres")
	require.NoError(t, site.signal(syscall.SIGSTOP))
	eventually(t, "the slot is lost", func() bool {
		admin.exec("INSERT INTO sales VALUES ('b', 1); SELECT pg_switch_wal()")
		admin.exec("CHECKPOINT")
		return admin.value("SELECT wal_status FROM pg_replication_slots") == "lost"
	})
	require.NoError(t, site.signal(syscall.SIGCONT))
	db.expect("SET LOCAL freshet.on_fallback = 'recompute'; "+oracle("totals", salesQuery), "0")
	db.await(oracle("totals", salesQuery), "0")
	db.expect("SELECT reason FROM freshet.refresh_history WHERE action = 'full'", "rebuild")
}

func TestARestoredDumpRebuildsByItself(t *testing.T) {
	t.Parallel()
	for i, source := range []func(testing.TB) *site{walSite, triggerSite} {
		t.Run([]string{"wal", "trigger"}[i], func(t *testing.T) {
			// The new server's transaction ids and WAL positions are behind those in the dump, and will pass them.
			old, target := newSales(t, source(t)), ownSite(t, "wal_level=logical", "fsync=off")
			old.exec("CREATE STREAM TABLE busy" + differential + "SELECT * FROM totals WHERE total > 1")
			old.exec("DO $$ BEGIN FOR i IN 1..1000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$")
			old.exec("INSERT INTO sales VALUES ('b', 1)")
			old.agrees("totals", salesQuery)
			dumped := old.value("SELECT pg_current_xact_id()")
			dump := filepath.Join(t.TempDir(), "dump")
			run := func(program string, args ...string) {
				output, err := exec.Command(target.server.Program(program), args...).CombinedOutput()
				require.NoError(t, err, string(output))
			}
			run("pg_dump", "--format=custom", "--file="+dump, old.site.server.URL(old.site.server.Address, old.name))

			db := target.newDatabase(t) // its session stays open, so the node watches the restore
			run("pg_restore", "--exit-on-error", "--dbname="+target.server.URL(target.server.Address, db.name), dump)
			db.exec("INSERT INTO sales VALUES ('c', 7)")
			db.expect("SET LOCAL freshet.on_fallback = 'recompute'; "+oracle("totals", salesQuery), "0")
			db.await(oracle("totals", salesQuery), "0")
			db.exec(fmt.Sprintf("DO $$ BEGIN WHILE pg_current_xact_id() <= '%s' LOOP COMMIT; END LOOP; END $$", dumped))
			db.exec("DELETE FROM sales WHERE shop = 'a'")
			db.agrees("totals", salesQuery)
			db.direct(t, "app").await(oracle("busy", "SELECT * FROM ("+salesQuery+") q WHERE total > 1"), "0")
		})
	}
}

func TestATableThatIsNotRefreshedGivesUpItsBacklog(t *testing.T) {
	t.Parallel()
	site := bareSite(t, "wal_level=logical", "fsync=off")
	require.NoError(t, site.addNode("--max-backlog", "1000"))
	db := site.newDatabase(t)
	db.exec(salesTable)
	const shares = "SELECT 100 / amount AS share FROM sales"
	db.exec("CREATE STREAM TABLE healthy" + differential + salesQuery)
	db.exec("CREATE STREAM TABLE paused" + differential + salesQuery)
	db.exec("CREATE STREAM TABLE failing" + differential + shares)
	db.stream("manual", salesQuery)
	db.exec("ALTER STREAM TABLE paused SUSPEND")
	stored, service := db.direct(t, "app"), db.direct(t, "service")
	buffered := "SELECT count(*) FROM freshet_private.s" + service.value("SELECT id FROM freshet_private.sources") + "_buffer"

	db.exec("INSERT INTO sales SELECT 'z', n FROM generate_series(0, 899) n")
	db.await("SELECT status FROM freshet.stream_tables WHERE name = 'failing'", "error")
	db.agrees("paused", salesQuery)
	service.expect(buffered, "900")
	for range 2 { // also once it has no frontier
		db.exec("INSERT INTO sales SELECT 'z', n FROM generate_series(1, 1500) n")
		db.agrees("healthy", salesQuery)
		service.await(buffered, "0")
	}
	db.fails("TABLE paused", "55000")
	db.expect("SET LOCAL freshet.on_fallback = 'recompute'; "+oracle("paused", salesQuery), "0")
	stored.expect("TABLE manual", "a|3", "b|5")

	db.exec("DELETE FROM sales WHERE amount = 0; ALTER STREAM TABLE paused RESUME")
	db.exec("REFRESH STREAM TABLE manual")
	db.agrees("manual", salesQuery)
	db.await(oracle("paused", salesQuery), "0")
	db.await(oracle("failing", shares), "0")
	db.expect("SELECT name, reason FROM freshet.refresh_history WHERE action = 'full' AND error IS NULL",
		"failing|its backlog grew past the limit", "manual|its backlog grew past the limit", "paused|its backlog grew past the limit")
}
