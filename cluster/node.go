// Package cluster uses Raft to choose the node that captures and refreshes.
package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	electionTimeout = 100 * time.Millisecond
	// lockTimeout is how long to wait for another process to let go of the data folder.
	lockTimeout   = 2 * time.Second
	keptSnapshots = 2
)

// Term is one spell of leadership. Numbers rise within a cluster, and mean nothing across clusters.
type Term struct {
	Cluster string
	Number  uint64
}

// Node is this process's member of a cluster of one.
type Node struct {
	raft     *raft.Raft
	store    *raftboltdb.BoltStore
	identity *identity
}

// Open starts the node, and founds a cluster if the folder holds none.
func Open(dataDir string, log *slog.Logger) (*Node, error) {
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return nil, err
	}
	store, err := raftboltdb.New(raftboltdb.Options{
		Path: filepath.Join(dataDir, "raft.db"), BoltOptions: &bbolt.Options{Timeout: lockTimeout},
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("another node is using %s; give this one its own --data-dir", dataDir)
	} else if err != nil {
		return nil, fmt.Errorf("open the Raft log in %s: %w", dataDir, err)
	}
	node := &Node{store: store, identity: &identity{}}
	if err := node.start(dataDir, log); err != nil {
		return nil, errors.Join(fmt.Errorf("start Raft: %w", err), store.Close())
	}
	return node, nil
}

func (n *Node) start(dataDir string, log *slog.Logger) error {
	config := raft.DefaultConfig()
	config.LocalID = "1"
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = electionTimeout, electionTimeout, electionTimeout
	config.Logger = hclog.FromStandardLogger(slog.NewLogLogger(log.Handler(), slog.LevelError), &hclog.LoggerOptions{Name: "raft", Level: hclog.Error})
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(dataDir, keptSnapshots, config.Logger)
	if err != nil {
		return err
	}
	address, transport := raft.NewInmemTransport("local")
	err = raft.BootstrapCluster(config, n.store, n.store, snapshots, transport,
		raft.Configuration{Servers: []raft.Server{{ID: config.LocalID, Address: address}}})
	if err != nil && !errors.Is(err, raft.ErrCantBootstrap) {
		return err
	}
	n.raft, err = raft.NewRaft(config, n.identity, n.store, n.store, snapshots, transport)
	return err
}

// Run calls lead for each of this node's terms, with a context that ends with the term. It returns
// after ctx is done and the node has shut down.
func (n *Node) Run(ctx context.Context, lead func(context.Context, Term)) error {
	stepDown := func() {}
	for {
		select {
		case <-ctx.Done():
			stepDown()
			return errors.Join(n.raft.Shutdown().Error(), n.store.Close())
		case leading := <-n.raft.LeaderCh():
			stepDown()
			if leading {
				stepDown = n.startTerm(ctx, lead)
			}
		}
	}
}

func (n *Node) startTerm(ctx context.Context, lead func(context.Context, Term)) (stepDown func()) {
	number := n.raft.CurrentTerm()
	// Only the first proposal ever made takes effect. If it cannot commit, this term is already over.
	if n.raft.Apply([]byte(rand.Text()), 0).Error() != nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		lead(ctx, Term{Cluster: n.identity.get(), Number: number})
	}()
	return func() {
		cancel()
		<-ended
	}
}
