package cluster

import (
	"errors"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// identity is the whole replicated state: the cluster's random name. Everything else lives in Postgres.
type identity struct{ name atomic.Pointer[string] }

func (i *identity) get() string {
	if name := i.name.Load(); name != nil {
		return *name
	}
	return ""
}

func (i *identity) Apply(entry *raft.Log) any {
	if i.get() == "" {
		i.name.Store(new(string(entry.Data)))
	}
	return nil
}

func (i *identity) Snapshot() (raft.FSMSnapshot, error) { return snapshot(i.get()), nil }

func (i *identity) Restore(from io.ReadCloser) error {
	name, err := io.ReadAll(from)
	i.name.Store(new(string(name)))
	return err
}

type snapshot string

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if _, err := io.WriteString(sink, string(s)); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (snapshot) Release() {}
