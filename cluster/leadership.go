package cluster

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// rollCallInterval is how often the leader looks at its followers, and at its own fitness.
const rollCallInterval = 500 * time.Millisecond

// Term is one spell of leadership. Numbers rise within a cluster, and mean nothing across clusters.
type Term struct {
	Cluster string
	Number  uint64
	// Members returns the nodes as the leader sees them now.
	Members func() []Member
}

// Member is a node of the cluster.
type Member struct {
	ID, Address      string
	Leading, Answers bool
}

// followLeadership has the node work through each of its terms, until ctx is done.
func (n *Node) followLeadership(ctx context.Context) {
	stepDown := func() {}
	for {
		select {
		case <-ctx.Done():
			stepDown()
			return
		case leading := <-n.raft.LeaderCh():
			stepDown()
			if stepDown = func() {}; leading {
				stepDown = n.startTerm(ctx)
			}
		}
	}
}

func (n *Node) startTerm(ctx context.Context) (stepDown func()) {
	number := n.raft.CurrentTerm()
	// Only the first proposal ever made takes effect. If it cannot commit, this term is already over.
	if n.identity.get() == "" && n.raft.Apply([]byte(rand.Text()), 0).Error() != nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var duties sync.WaitGroup
	duties.Go(func() { n.work.Lead(ctx, Term{Cluster: n.identity.get(), Number: number, Members: n.roster}) })
	if n.port != nil {
		n.log.Info("leading", "term", number)
		duties.Go(func() { n.callRolls(ctx) })
		duties.Go(func() { n.leaveWhenUnfit(ctx) })
	}
	return func() {
		cancel()
		duties.Wait()
		n.silent.Clear()
	}
}

func (n *Node) roster() (members []Member) {
	if n.port == nil {
		return []Member{{ID: string(n.self.ID), Leading: true, Answers: true}}
	}
	for _, server := range n.members() {
		_, silent := n.silent.Load(server.ID)
		members = append(members, Member{string(server.ID), string(server.Address), server.ID == n.self.ID, !silent})
	}
	return members
}

func (n *Node) callRolls(ctx context.Context) {
	for {
		for peer := range n.caller.poll(ctx, n.others(n.members())) {
			if ctx.Err() != nil {
				return
			} else if peer.err != nil {
				if _, known := n.silent.Swap(peer.server.ID, true); !known {
					n.log.Warn("a node does not answer", "node", peer.server.ID, "error", peer.err)
				}
			} else if _, known := n.silent.LoadAndDelete(peer.ID); known {
				n.log.Info("a node answers again", "node", peer.ID)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(rollCallInterval):
		}
	}
}

// Resign hands leadership to another node, now and whenever this one is elected again.
func (n *Node) Resign() { n.resign() }

func (n *Node) isFit() bool { return n.resigned.Err() == nil && n.work.Fit() }

func (n *Node) leaveWhenUnfit(ctx context.Context) {
	for resigned, pause := n.resigned.Done(), rollCallInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-resigned:
			resigned, pause = nil, retryPause
			n.work.PrepareHandover(ctx)
		case <-time.After(pause):
		}
		if !n.isFit() {
			n.handOver(ctx)
		}
	}
}

// handOver reports whether a fit node with the whole log has taken over. Raft's own choice may be a dead one.
func (n *Node) handOver(ctx context.Context) bool {
	for peer := range n.caller.poll(ctx, n.others(n.members())) {
		if peer.err == nil && peer.Fit && peer.LastIndex == n.raft.LastIndex() &&
			n.raft.LeadershipTransferToServer(peer.ID, peer.server.Address).Error() == nil {
			return true
		}
	}
	return n.raft.State() != raft.Leader
}
