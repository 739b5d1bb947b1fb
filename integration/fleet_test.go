package integration

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"freshet/cmd/freshet/localpg"
)

const clusterSecret = "a secret for the tests"

// fleet is a Postgres server with three nodes in front of it, and a database with a direct session.
type fleet struct {
	*database
	tb      testing.TB
	members []*member
	// linked puts all traffic on links that a test can cut.
	linked bool
}

type member struct {
	*node
	address                       string
	cutFromPeers, cutFromPostgres atomic.Bool
}

func newFleet(t testing.TB, linked bool, settings ...string) *fleet {
	f := &fleet{database: &database{site: bareSite(t, append([]string{"wal_level=logical"}, settings...)...)}, tb: t, linked: linked}
	var peers []string
	for i := range 3 {
		m := f.newMember(fmt.Sprint("node-", i+1))
		f.members, peers = append(f.members, m), append(peers, m.id+"="+m.address)
	}
	for _, m := range f.members {
		m.flags = append(m.flags, "--peers", strings.Join(peers, ","))
		require.NoError(t, m.startNode())
	}
	f.site.node = f.members[0].node
	f.database = f.site.newDatabase(t)
	f.exec("SHOW STREAM TABLES")
	f.client = f.direct(t, "app")
	f.awaitMembers(f.members...)
	return f
}

// newMember prepares a node that lacks only --peers or --join.
func (f *fleet) newMember(id string) *member {
	listen, err := localpg.FreeAddress()
	require.NoError(f.tb, err)
	m, postgres := &member{address: listen}, f.site.server.Address
	if f.linked {
		postgres = newLink(f.tb, postgres, func([]byte) bool { return m.cutFromPostgres.Load() })
		m.address = newLink(f.tb, listen, func(hello []byte) bool {
			return m.cutFromPeers.Load() || slices.ContainsFunc(f.members, func(caller *member) bool {
				return caller.cutFromPeers.Load() && bytes.Contains(hello, []byte(caller.id))
			})
		})
	}
	m.node, err = newNode(f.site.server.Dir, id, "--upstream", f.site.url("service", postgres, "postgres"), "--node-id", id,
		"--raft-listen", listen, "--raft-advertise", m.address, "--cluster-secret", clusterSecret)
	require.NoError(f.tb, err)
	f.tb.Cleanup(func() {
		if f.tb.Failed() {
			f.tb.Logf("%s:\n%s", id, m.log())
		}
		_ = m.stopNode(syscall.SIGKILL)
		require.NotContains(f.tb, m.wholeLog(), "DATA RACE")
	})
	return m
}

func (f *fleet) via(m *member) *client { return connect(f.tb, f.site.url("app", m.listen, f.name)) }

// awaitMembers returns once a live leader reports exactly these nodes, and hears from each.
func (f *fleet) awaitMembers(members ...*member) {
	f.tb.Helper()
	var ids []string
	for _, m := range members {
		ids = append(ids, m.id+"|t")
	}
	f.await("SELECT node_id, last_seen > clock_timestamp() - interval '1.5s' AND last_seen = max(last_seen) OVER () FROM freshet.nodes",
		strings.Join(slices.Sorted(slices.Values(ids)), "\n"))
}

// leader returns the node that last reported as such.
func (f *fleet) leader() *member {
	found := -1
	eventually(f.tb, "a member leads", func() bool {
		id := f.value("SELECT node_id FROM freshet.nodes WHERE role = 'leader'")
		found = slices.IndexFunc(f.members, func(m *member) bool { return m.id == id })
		return found >= 0
	})
	return f.members[found]
}

func (f *fleet) others(than *member) []*member {
	return slices.DeleteFunc(slices.Clone(f.members), func(m *member) bool { return m == than })
}

func (f *fleet) awaitLeaderOtherThan(old *member) {
	f.tb.Helper()
	f.await("SELECT node_id <> '"+old.id+"' FROM freshet.nodes WHERE role = 'leader'", "t")
}
