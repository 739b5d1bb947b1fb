package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	faultCount = flag.Int("faults", len(faults), "number of faults in the fault test")
	faultSeed  = flag.Uint64("fault-seed", 1, "seed of the fault test")
)

// fault strikes one node, or with it others, and returns what mends it.
type fault struct {
	name string
	// spares is set if the other nodes must carry on without the victim.
	spares bool
	strike func(f *fleet, victim *member) (mend func() error, err error)
}

func stopping(signal syscall.Signal, loseDisk bool) func(*fleet, *member) (func() error, error) {
	return func(_ *fleet, victim *member) (func() error, error) {
		err := victim.stopNode(signal)
		if loseDisk {
			err = errors.Join(err, os.RemoveAll(victim.dataDir))
		}
		return victim.startNode, err
	}
}

func freezing(_ *fleet, victim *member) (func() error, error) {
	return func() error { return victim.signal(syscall.SIGCONT) }, victim.signal(syscall.SIGSTOP)
}

func cutting(fromPeers, fromPostgres bool) func(*fleet, *member) (func() error, error) {
	return func(_ *fleet, victim *member) (func() error, error) {
		victim.cutFromPeers.Store(fromPeers)
		victim.cutFromPostgres.Store(fromPostgres)
		return func() error {
			victim.cutFromPostgres.Store(false)
			victim.cutFromPeers.Store(false)
			return nil
		}, nil
	}
}

func stoppingPostgres(mode string) func(*fleet, *member) (func() error, error) {
	return func(f *fleet, _ *member) (func() error, error) {
		return func() error { return f.site.server.Control(context.Background(), "start") },
			f.site.server.Control(context.Background(), "stop", "--mode="+mode)
	}
}

var faults = []fault{
	{"kill", true, stopping(syscall.SIGKILL, false)},
	{"terminate", true, stopping(syscall.SIGTERM, false)},
	{"lose the disk of", true, stopping(syscall.SIGKILL, true)},
	{"freeze", true, freezing},
	{"cut from its peers", true, cutting(true, false)},
	{"cut from Postgres", true, cutting(false, true)},
	{"isolate", true, cutting(true, true)},
	{"kill all nodes but", false, func(f *fleet, survivor *member) (func() error, error) {
		a, b := f.others(survivor)[0], f.others(survivor)[1]
		return func() error { return errors.Join(a.startNode(), b.startNode()) }, errors.Join(a.stopNode(syscall.SIGKILL), b.stopNode(syscall.SIGKILL))
	}},
	{"restart Postgres under", false, stoppingPostgres("fast")},
	{"crash Postgres under", false, stoppingPostgres("immediate")},
}

// lateWrites notes each write that a leader commits after a later one has taken over.
const lateWrites = `
	CREATE TABLE late_writes (writer text, during bigint, target name);
	CREATE FUNCTION note_late_write() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
		INSERT INTO public.late_writes SELECT current_setting('application_name'), term, TG_TABLE_NAME FROM freshet_private.leader
		WHERE substring(current_setting('application_name') FROM 'leader (\d+)')::bigint <> term;
		RETURN NULL;
	END $$;
	CREATE TRIGGER late AFTER UPDATE ON freshet_private.progress EXECUTE FUNCTION note_late_write();
	CREATE TRIGGER late AFTER UPDATE ON freshet_private.capture_position EXECUTE FUNCTION note_late_write();
	GRANT SELECT ON late_writes TO app`

// TestNoFaultMakesAReadWrong runs writers and the oracle on every node through a seeded series of faults.
func TestNoFaultMakesAReadWrong(t *testing.T) {
	t.Log("seed", *faultSeed)
	f := newFleet(t, true, "fsync=off")
	shop := newShop(f.database, 2000)
	f.via(f.members[1]).exec("CREATE STREAM TABLE totals" + differential + totalsQuery)
	f.via(f.members[2]).stream("copied", "SELECT * FROM orders") // keeps every change in the buffer
	for n := range 3 {                                           // so that a leader has several refreshes under way when it is struck
		f.via(f.members[n]).exec(fmt.Sprintf("CREATE STREAM TABLE count%d%sSELECT count(*) FROM orders", n, differential))
	}
	f.direct(t, "postgres").exec(lateWrites)
	f.direct(t, "postgres").exec("CHECKPOINT")

	traffic := newTraffic(t)
	fastReads := make([]atomic.Int64, len(f.members))
	traffic.write(shop, f.site.url("app", f.site.server.Address, f.name), *faultSeed)
	for i, m := range f.members {
		traffic.write(shop, f.site.url("app", m.listen, f.name), *faultSeed+uint64(i)+1)
		traffic.read(f.site.url("app", m.listen, f.name), &fastReads[i])
	}

	awaitFastPath := func(except *member) {
		for i, m := range f.members {
			before := fastReads[i].Load()
			eventually(t, "the fast path is back on "+m.id, func() bool { return m == except || fastReads[i].Load() > before+1 || traffic.failed() })
		}
	}
	random := rand.New(rand.NewPCG(*faultSeed, 0))
	var order []int
	for n := range *faultCount {
		if n%len(faults) == 0 {
			order = random.Perm(len(faults))
		}
		next, victim, spell := faults[order[n%len(faults)]], f.members[random.IntN(3)], time.Duration(100+random.IntN(1900))*time.Millisecond
		if random.IntN(3) > 0 || n < len(faults) {
			victim = f.leader()
		}
		outlast := random.IntN(2) > 0 || n < len(faults) // or else mending may come in the middle of a takeover
		t.Logf("fault %d: %s %s for %s (leader: %s)", n+1, next.name, victim.id, spell, f.leader().id)
		mend, err := next.strike(f, victim)
		require.NoError(t, err)
		time.Sleep(spell)
		if outlast && next.spares {
			awaitFastPath(victim)
		}
		require.NoError(t, mend())
		awaitFastPath(nil)
		if traffic.failed() {
			break
		}
		require.NoError(t, f.conn.Close(context.Background()))
		f.client = f.direct(t, "app")
	}
	require.NoError(t, traffic.stop())
	t.Logf("%d transactions; %d reads, of which %d could not have fallen back", traffic.writes.Load(), traffic.reads.Load(),
		fastReads[0].Load()+fastReads[1].Load()+fastReads[2].Load())

	f.await(oracle("totals", totalsQuery), "0")
	f.via(f.members[0]).exec("REFRESH STREAM TABLE copied")
	f.agrees("copied", "TABLE orders")
	f.expect("TABLE late_writes")
	f.expect("SELECT name, reason, error FROM freshet.refresh_history WHERE action = 'full' OR error IS NOT NULL")
}
