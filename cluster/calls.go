package cluster

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/rpc"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// callTimeout is how long a node may take to answer before it counts as silent.
const callTimeout = time.Second

// Status is what a node says of itself.
type Status struct {
	ID        raft.ServerID
	Leader    raft.ServerAddress
	LastIndex uint64
	Founders  []raft.Server
	// Fit is set if the node could lead.
	Fit bool
}

// service holds the calls that a node answers, in the form that net/rpc asks for.
type service struct{ node *Node }

func (s service) Status(_ struct{}, status *Status) error {
	n := s.node
	leader, _ := n.raft.LeaderWithID()
	*status = Status{ID: n.self.ID, Leader: leader, LastIndex: n.raft.LastIndex(), Founders: n.founders, Fit: n.isFit()}
	return nil
}

func (s service) Admit(newcomer raft.Server, _ *struct{}) error { return s.node.admit(newcomer) }

func (s service) Remove(id raft.ServerID, _ *struct{}) error { return s.node.remove(id) }

func (s service) Hear(hints []Hint, _ *struct{}) error {
	if s.node.raft.State() != raft.Leader {
		return raft.ErrNotLeader
	}
	for _, hint := range hints {
		s.node.work.Hear(hint)
	}
	return nil
}

// caller keeps one connection to each node that it calls.
type caller struct {
	dialer
	mutex   sync.Mutex
	clients map[raft.ServerAddress]*rpc.Client
}

func newCaller(secret, id string) (*caller, error) {
	config, err := secured(secret)
	return &caller{dialer: dialer{config, id}, clients: map[raft.ServerAddress]*rpc.Client{}}, err
}

// call returns an rpc.ServerError if the other node answered with one.
func call[Reply, Argument any](ctx context.Context, c *caller, address raft.ServerAddress, method string, argument Argument) (none Reply, _ error) {
	client, err := c.connect(ctx, address)
	if err != nil {
		return none, fmt.Errorf("cannot reach the node at %s: %w", address, err)
	}
	var reply Reply
	defer context.AfterFunc(ctx, func() { c.hangUp(address, client) })()
	err = client.Call("Node."+method, argument, &reply)
	if _, answered := errors.AsType[rpc.ServerError](err); err != nil && !answered {
		c.hangUp(address, client)
		return none, fmt.Errorf("the node at %s did not answer: %w", address, errors.Join(ctx.Err(), err))
	}
	return reply, err
}

func (c *caller) connect(ctx context.Context, address raft.ServerAddress) (*rpc.Client, error) {
	c.mutex.Lock()
	client := c.clients[address]
	c.mutex.Unlock()
	if client != nil {
		return client, nil
	}
	conn, err := c.dial(ctx, address, callProtocol)
	if err != nil {
		return nil, err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.clients[address] != nil {
		return c.clients[address], conn.Close()
	}
	c.clients[address] = rpc.NewClient(conn)
	return c.clients[address], nil
}

func (c *caller) hangUp(address raft.ServerAddress, client *rpc.Client) {
	c.mutex.Lock()
	if c.clients[address] == client {
		delete(c.clients, address)
	}
	c.mutex.Unlock()
	_ = client.Close()
}

func (c *caller) status(ctx context.Context, address raft.ServerAddress) (Status, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	status, err := call[Status](ctx, c, address, "Status", struct{}{})
	if err != nil && ctx.Err() == nil {
		// The kept connection may date from before the node restarted.
		return call[Status](ctx, c, address, "Status", struct{}{})
	}
	return status, err
}

// answer is one node's part in a poll.
type answer struct {
	Status
	server raft.Server
	err    error
}

// poll asks some nodes at once, and yields their answers as they come.
func (c *caller) poll(ctx context.Context, servers []raft.Server) iter.Seq[answer] {
	return func(yield func(answer) bool) {
		answers := make(chan answer, len(servers))
		for _, server := range servers {
			go func() {
				status, err := c.status(ctx, server.Address)
				if err == nil && status.ID != server.ID {
					err = fmt.Errorf("the node at %s is %q, not %q", server.Address, status.ID, server.ID)
				}
				answers <- answer{status, server, err}
			}()
		}
		for range servers {
			if !yield(<-answers) {
				return
			}
		}
	}
}
