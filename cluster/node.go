// Package cluster uses Raft to choose the node that captures and refreshes, and carries the calls between nodes.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/rpc"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	// Followers miss a dead leader after one to three times electionTimeout. A node that is alone waits for nobody.
	electionTimeout = 200 * time.Millisecond
	soleTimeout     = 100 * time.Millisecond
	// lockTimeout is how long to wait for another process to let go of the data folder.
	lockTimeout   = 2 * time.Second
	keptSnapshots = 2

	soleID, soleAddress = "1", "local"
)

// peerComplaints are Raft's log lines for each failed message. The roll call says it once.
var peerComplaints = []string{
	"failed to heartbeat", "failed to appendEntries", "failed to make request", "failed to pipeline", "failed to start pipeline",
	"failed to decode incoming", "failed to flush", "failed to accept",
}

// Work is what a node does for the cluster.
type Work interface {
	// Lead returns after ctx, which ends with the term, is done.
	Lead(ctx context.Context, term Term)
	// Fit reports whether this node could do that now.
	Fit() bool
	Hear(Hint)
	// PrepareHandover makes the start of the next term quick. It returns soon.
	PrepareHandover(ctx context.Context)
}

// Node is this process's member of a cluster.
type Node struct {
	self     raft.Server
	founders []raft.Server
	join     raft.ServerAddress
	log      *slog.Logger
	work     Work

	raft     *raft.Raft
	store    *raftboltdb.BoltStore
	identity identity

	// port and caller are nil for a node that is alone.
	port   *port
	caller *caller
	outbox outbox
	// silent holds the ids of the followers that missed the last roll call.
	silent   sync.Map
	resigned context.Context
	resign   context.CancelFunc
}

// Open starts the node's Raft. Other nodes are answered once it runs.
func Open(config Config, log *slog.Logger) (*Node, error) {
	founders, err := config.complete()
	if err != nil {
		return nil, err
	}
	n := &Node{
		self:     raft.Server{ID: raft.ServerID(config.ID), Address: raft.ServerAddress(config.Advertise)},
		founders: founders, join: raft.ServerAddress(config.Join), log: log,
		outbox: outbox{hints: map[Hint]bool{}, filled: make(chan struct{}, 1)},
	}
	n.resigned, n.resign = context.WithCancel(context.Background())
	dir := config.DataDir
	if !config.Alone() {
		// A log is of no use to a node of another name, nor to one that was alone.
		dir = filepath.Join(dir, "node-"+config.ID)
		if n.caller, err = newCaller(config.Secret, config.ID); err != nil {
			return nil, err
		}
		if n.port, err = openPort(config, n.caller.dialer); err != nil {
			return nil, fmt.Errorf("--raft-listen: %w", err)
		}
	}
	if n.store, err = openStore(dir); err != nil {
		return nil, err
	}
	if err := n.startRaft(dir); err != nil {
		return nil, errors.Join(fmt.Errorf("start Raft: %w", err), n.store.Close())
	}
	return n, nil
}

func openStore(dir string) (*raftboltdb.BoltStore, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	store, err := raftboltdb.New(raftboltdb.Options{Path: filepath.Join(dir, "raft.db"), BoltOptions: &bbolt.Options{Timeout: lockTimeout}})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("another node is using %s; give this one its own --data-dir", dir)
	} else if err != nil {
		return nil, fmt.Errorf("open the Raft log in %s: %w", dir, err)
	}
	return store, nil
}

func (n *Node) startRaft(dir string) error {
	config, timeout := raft.DefaultConfig(), electionTimeout
	config.LocalID, config.ShutdownOnRemove = n.self.ID, false
	if n.port == nil {
		config.LocalID, timeout = soleID, soleTimeout
	}
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout, config.CommitTimeout = timeout, timeout, timeout, timeout
	var complaints hclog.ExcludeFuncs
	for _, prefix := range peerComplaints {
		complaints = append(complaints, hclog.ExcludeByPrefix(prefix).Exclude)
	}
	config.Logger = hclog.FromStandardLogger(slog.NewLogLogger(n.log.Handler(), slog.LevelError),
		&hclog.LoggerOptions{Name: "raft", Level: hclog.Error, Exclude: complaints.Exclude})
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(dir, keptSnapshots, config.Logger)
	if err != nil {
		return err
	}
	var transport raft.Transport
	if n.port != nil {
		transport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
			Stream: n.port, Logger: config.Logger, MaxPool: 2, MaxRPCsInFlight: 1, Timeout: callTimeout,
		})
	} else {
		_, transport = raft.NewInmemTransport(soleAddress)
	}
	n.raft, err = raft.NewRaft(config, &n.identity, n.store, n.store, snapshots, transport)
	if err == nil && n.port == nil && len(n.members()) == 0 {
		return n.raft.BootstrapCluster(raft.Configuration{Servers: n.founders}).Error()
	}
	return err
}

// Run has the node do its part until ctx is done, and returns after it has shut down.
func (n *Node) Run(ctx context.Context, work Work) error {
	n.work = work
	var duties sync.WaitGroup
	defer duties.Wait()
	if n.port != nil {
		calls := rpc.NewServer()
		if err := calls.RegisterName("Node", service{n}); err != nil {
			return err
		}
		duties.Go(func() { n.port.serve(func(conn net.Conn) { calls.ServeConn(conn) }, n.log) })
		duties.Go(func() { n.enter(ctx) })
		duties.Go(func() { n.deliverHints(ctx) })
	}
	n.followLeadership(ctx)
	return errors.Join(n.raft.Shutdown().Error(), n.store.Close())
}
