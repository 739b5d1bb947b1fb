package integration

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"
)

func TestEveryNodeServesEveryStatement(t *testing.T) {
	t.Parallel()
	f := newFleet(t, false, "fsync=off")
	f.exec(salesTable)
	sessions := []*client{f.via(f.members[0]), f.via(f.members[1]), f.via(f.members[2])}

	t.Run("from the moment that creation commits", func(*testing.T) {
		for round := range 6 {
			creator, table := sessions[round%3], fmt.Sprint("t", round, "_totals")
			creator.exec("BEGIN; CREATE STREAM TABLE " + table + " WITH (schedule = 'manual') AS " + salesQuery + "; COMMIT")
			for _, reader := range sessions {
				reader.exec("INSERT INTO sales VALUES ('b', 1)")
				reader.expect("SET LOCAL freshet.on_fallback = 'recompute'; "+oracle(table, salesQuery), "0")
			}
			for _, reader := range sessions {
				reader.await(oracle(table, salesQuery), "0")
			}
			sessions[(round+1)%3].exec("REFRESH STREAM TABLE " + table)
			f.agrees(table, salesQuery)
			sessions[(round+2)%3].exec("DROP STREAM TABLE " + table)
		}
	})

	t.Run("also one that was frozen during creation", func(t *testing.T) {
		leader := f.leader()
		sleeper := f.others(leader)[0]
		reader := f.via(sleeper)
		require.NoError(t, sleeper.signal(syscall.SIGSTOP))
		f.via(leader).stream("unheard", salesQuery)
		f.exec("INSERT INTO sales VALUES ('b', 1)")
		waiting := reader.conn.PgConn().Exec(context.Background(), oracle("unheard", salesQuery))
		require.NoError(t, sleeper.signal(syscall.SIGCONT))
		results, err := waiting.ReadAll()
		require.NoError(t, err)
		require.Equal(t, []string{"0"}, lines(results[0].Rows))
	})

	t.Run("in a database that only a follower has seen", func(t *testing.T) {
		f.site.node = f.others(f.leader())[0].node
		db := newSales(t, f.site)
		db.expect("TABLE totals", currentTotals...)
	})

	t.Run("with a cancel request sent to another node", func(t *testing.T) {
		session := sessions[0].conn.PgConn()
		sleeping := session.Exec(context.Background(), "SELECT pg_sleep(100)")
		f.await("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query = 'SELECT pg_sleep(100)'", "1")
		conn, err := net.Dial("tcp", f.members[1].listen)
		require.NoError(t, err)
		request, err := (&pgproto3.CancelRequest{ProcessID: session.PID(), SecretKey: session.SecretKey()}).Encode(nil)
		require.NoError(t, err)
		_, err = conn.Write(request)
		require.NoError(t, err)
		_, _ = io.Copy(io.Discard, conn)
		require.True(t, hasCode(sleeping.Close(), "57014"))
		sessions[0].expect("SELECT 1", "1")
	})
}

func (f *fleet) removeNode(id string, via *member) (string, error) {
	command := exec.Command(binary, "remove-node", id, "--via", via.address)
	command.Env = append(os.Environ(), "FRESHET_CLUSTER_SECRET="+clusterSecret)
	output, err := command.CombinedOutput()
	return string(output), err
}

func (n *node) awaitLog(t tester, text string) {
	t.Helper()
	eventually(t, n.id+" logs "+text, func() bool { return strings.Contains(n.wholeLog(), text) })
}

func TestNodesJoinAndLeaveARunningCluster(t *testing.T) {
	t.Parallel()
	f := newFleet(t, false, "fsync=off")
	f.exec(salesTable)
	f.via(f.members[0]).exec("CREATE STREAM TABLE totals" + differential + salesQuery)
	join := func(id string, flags ...string) *member {
		m := f.newMember(id)
		m.flags = append(append(m.flags, "--join", f.others(f.leader())[0].address), flags...)
		require.NoError(t, m.startNode())
		return m
	}
	stillWorks := func(m *member) {
		f.exec("INSERT INTO sales VALUES ('b', 1)")
		f.via(m).expect(oracle("totals", salesQuery), "0")
		f.await(oracle("totals", salesQuery), "0")
	}

	stranger := join("stranger", "--cluster-secret", "not the secret of this cluster")
	namesake := join("namesake", "--node-id", "node-2")
	f.members = append(f.members, join("node-4"), join("node-5"))
	stranger.awaitLog(t, "it has another --cluster-secret")
	namesake.awaitLog(t, "is already running")
	f.awaitMembers(f.members...)

	// Five nodes outlive any two.
	first := f.leader()
	second := f.others(first)[0]
	require.NoError(t, first.stopNode(syscall.SIGKILL))
	require.NoError(t, second.stopNode(syscall.SIGKILL))
	f.members = f.others(first)[1:]
	stillWorks(f.members[0])

	output, err := f.removeNode(f.members[0].id, f.members[1])
	require.Error(t, err)
	require.Contains(t, output, "would have no quorum")
	output, err = f.removeNode("nobody", f.members[1])
	require.Error(t, err)
	require.Contains(t, output, `has no node "nobody"`)

	f.awaitLeaderOtherThan(first)
	leader := f.leader()
	for _, gone := range []*member{first, second, leader} {
		output, err := f.removeNode(gone.id, f.members[0])
		require.NoError(t, err, output)
	}
	f.members = f.others(leader)
	f.awaitMembers(f.members...)
	stillWorks(leader) // it goes on relaying until it is stopped
	require.NoError(t, leader.stopNode(syscall.SIGTERM))

	// One of the last two comes back without its disk. Then a third joins, and moves to another address.
	last := f.members[1]
	require.NoError(t, last.stopNode(syscall.SIGKILL))
	require.NoError(t, os.RemoveAll(last.dataDir))
	require.NoError(t, last.startNode())
	stillWorks(last)
	for range 2 {
		third := join("node-6")
		f.await("SELECT address FROM freshet.nodes WHERE node_id = 'node-6'", third.address)
		f.awaitMembers(append(f.members, third)...)
		require.NoError(t, third.stopNode(syscall.SIGKILL))
	}
}

func TestWithoutAQuorumReadsFallBack(t *testing.T) {
	t.Parallel()
	f := newFleet(t, false, "fsync=off")
	survivor := f.leader()
	reader := f.via(survivor)
	reader.exec(salesTable)
	reader.exec("CREATE STREAM TABLE totals" + differential + salesQuery)
	for _, m := range f.others(survivor) {
		require.NoError(t, m.stopNode(syscall.SIGKILL))
	}
	f.direct(t, "service").await("SELECT active FROM pg_replication_slots", "f")

	reader.exec("INSERT INTO sales VALUES ('b', 1); SET freshet.max_wait = '50ms'")
	reader.fails("TABLE totals", "55000")
	reader.expect("SET LOCAL freshet.on_fallback = 'recompute'; "+oracle("totals", salesQuery), "0")
	require.True(t, survivor.isReady())

	require.NoError(t, f.others(survivor)[0].startNode())
	reader.await(oracle("totals", salesQuery), "0")
}

func TestALeaderThatCannotWorkIsReplaced(t *testing.T) {
	t.Parallel()
	f := newFleet(t, true, "fsync=off")
	f.exec(salesTable)
	f.via(f.members[0]).exec("CREATE STREAM TABLE totals" + differential + salesQuery)
	f.direct(t, "postgres").exec(lateWrites)
	for _, strike := range []func(*fleet, *member) (func() error, error){freezing, cutting(false, true), cutting(true, true)} {
		old := f.leader()
		mend, err := strike(f, old)
		require.NoError(t, err)
		f.exec("INSERT INTO sales VALUES ('b', 1)")
		f.via(f.others(old)[0]).expect(oracle("totals", salesQuery), "0")
		f.awaitLeaderOtherThan(old)
		require.NoError(t, mend())
		eventually(t, "the old leader is ready", old.isReady)
		f.awaitMembers(f.members...)
	}
	f.expect("TABLE late_writes")
}

func TestASecondClusterSaysWhyItDoesNotWork(t *testing.T) {
	t.Parallel()
	f := newFleet(t, false, "fsync=off")
	holder := func() string { return f.direct(t, "service").value("SELECT cluster FROM freshet_private.leader") }
	first := holder()
	second, err := newNode(f.site.server.Dir, "second", "--upstream", f.site.url("service", f.site.server.Address, f.name))
	require.NoError(t, err)
	require.NoError(t, second.launch())
	t.Cleanup(func() { require.NoError(t, second.stopNode(syscall.SIGTERM)) })
	second.awaitLog(t, "another Freshet cluster, led by node "+f.leader().id)
	require.False(t, second.isReady())

	old := f.leader()
	require.NoError(t, old.stopNode(syscall.SIGKILL))
	f.awaitLeaderOtherThan(old)
	require.Equal(t, first, holder(), "an election is no opening for the other cluster")
}
