package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/rpc"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

const (
	retryPause = 50 * time.Millisecond
	// changeTimeout bounds a change of membership, with the election that it may have to wait for.
	changeTimeout = 10 * time.Second
	// patience is how long a node tries to enter a cluster before it says what is in the way.
	patience = 2 * time.Second
)

var errNoLeader = errors.New("the cluster has no leader: most of its nodes must be running")

func (n *Node) members() []raft.Server { return n.raft.GetConfiguration().Configuration().Servers }

func (n *Node) others(servers []raft.Server) []raft.Server {
	return slices.DeleteFunc(slices.Clone(servers), func(s raft.Server) bool { return s.ID == n.self.ID })
}

// enter makes the node a member if it has no log, was told to join, or has moved.
func (n *Node) enter(ctx context.Context) {
	members := n.members()
	moved := len(n.others(members)) < len(members) && !slices.Contains(members, n.self)
	if len(members) > 0 && n.join == "" && !moved {
		return
	}
	reported := ""
	for started := time.Now(); ctx.Err() == nil; time.Sleep(retryPause) {
		var err error
		if n.join != "" {
			err = askLeader(ctx, n.caller, n.join, "Admit", n.self)
		} else {
			err = n.foundOrRejoin(ctx)
		}
		if err == nil || n.hasLeader() && slices.Contains(n.members(), n.self) {
			return
		} else if time.Since(started) > patience && err.Error() != reported && ctx.Err() == nil {
			reported = err.Error()
			n.log.Warn("cannot enter the cluster yet", "error", err)
		}
	}
}

func (n *Node) hasLeader() bool {
	leader, _ := n.raft.LeaderWithID()
	return leader != ""
}

// foundOrRejoin founds the cluster only if most founders say that it does not exist, and none says that it does.
// A node that has lost its disk must not write a second beginning.
func (n *Node) foundOrRejoin(ctx context.Context) error {
	if n.raft.State() == raft.Leader {
		return n.admit(n.self)
	}
	agreeing := 1
	var obstacles []error
	var established raft.ServerAddress
	for peer := range n.caller.poll(ctx, n.others(n.founders)) {
		switch {
		case peer.err != nil:
			obstacles = append(obstacles, peer.err)
		case peer.LastIndex > 1:
			established = peer.server.Address
		case !slices.Equal(peer.Founders, n.founders):
			obstacles = append(obstacles, fmt.Errorf("node %q was given other --peers", peer.ID))
		default:
			agreeing++
		}
	}
	if established != "" {
		return askLeader(ctx, n.caller, established, "Admit", n.self)
	} else if 2*agreeing <= len(n.founders) {
		return errors.Join(append(obstacles, errNoLeader)...)
	}
	return n.raft.BootstrapCluster(raft.Configuration{Servers: n.founders}).Error()
}

// askLeader makes a call to the leader of the node at an address.
func askLeader[Argument raft.Server | raft.ServerID](ctx context.Context, c *caller, via raft.ServerAddress, method string, argument Argument) error {
	status, err := c.status(ctx, via)
	if err != nil {
		return err
	} else if status.Leader == "" {
		return errNoLeader
	}
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	_, err = call[struct{}](ctx, c, status.Leader, method, argument)
	return err
}

// admit runs on the leader. It calls the newcomer first, since a voter that cannot be reached may cost the quorum.
func (n *Node) admit(newcomer raft.Server) error {
	for _, member := range n.members() {
		if member.ID == newcomer.ID && member.Address != newcomer.Address && member.ID != n.self.ID && n.reach(member) == nil ||
			newcomer.ID == n.self.ID && newcomer != n.self {
			return fmt.Errorf("a node named %q is already running; choose another --node-id", newcomer.ID)
		}
	}
	if err := n.reach(newcomer); err != nil {
		return err
	}
	return n.raft.AddVoter(newcomer.ID, newcomer.Address, 0, changeTimeout).Error()
}

func (n *Node) reach(server raft.Server) error {
	return slices.Collect(n.caller.poll(n.port.closed, []raft.Server{server}))[0].err
}

// remove runs on the leader.
func (n *Node) remove(id raft.ServerID) error {
	members := n.members()
	rest := slices.DeleteFunc(slices.Clone(members), func(s raft.Server) bool { return s.ID == id })
	if len(rest) == len(members) {
		return fmt.Errorf("the cluster has no node %q; freshet.nodes lists them", id)
	}
	answering := slices.DeleteFunc(slices.Collect(n.caller.poll(n.port.closed, rest)), func(a answer) bool { return a.err != nil })
	if 2*len(answering) <= len(rest) {
		return fmt.Errorf("without node %q the cluster would have no quorum: %d of the other %d nodes answer", id, len(answering), len(rest))
	}
	if id == n.self.ID && n.handOver(n.port.closed) {
		return raft.ErrNotLeader
	}
	return n.raft.RemoveServer(id, 0, changeTimeout).Error()
}

// Remove takes a node out of the cluster to which the node at via belongs.
func Remove(ctx context.Context, via, secret, id string) error {
	c, err := newCaller(secret, "remove-node")
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(changeTimeout); ; time.Sleep(retryPause) {
		err := askLeader(ctx, c, raft.ServerAddress(via), "Remove", raft.ServerID(id))
		electing := errors.Is(err, errNoLeader) || errors.Is(err, rpc.ServerError(raft.ErrNotLeader.Error()))
		if !electing || time.Now().After(deadline) {
			return err
		}
	}
}
