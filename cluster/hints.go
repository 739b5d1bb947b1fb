package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// hintPause gathers the hints of a busy node into fewer calls.
const hintPause = time.Millisecond

// Hint tells the leader that a database is in use, and which table is being read if Table is not zero.
// It only makes the leader act sooner: no result depends on one.
type Hint struct {
	Database string
	Table    uint32
}

// outbox holds the hints that the leader has not heard yet.
type outbox struct {
	mutex  sync.Mutex
	hints  map[Hint]bool
	filled chan struct{}
}

func (o *outbox) add(hints ...Hint) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if len(o.hints) == 0 {
		o.filled <- struct{}{} // holds a token exactly while there are hints that nobody has come for
	}
	for _, hint := range hints {
		o.hints[hint] = true
	}
}

func (o *outbox) take() []Hint {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	defer clear(o.hints)
	return slices.Collect(maps.Keys(o.hints))
}

// Tell passes a hint to the leader as soon as there is one. It never waits.
func (n *Node) Tell(hint Hint) {
	if n.port != nil {
		n.outbox.add(hint)
	}
}

func (n *Node) deliverHints(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-n.outbox.filled:
		}
		hints := n.outbox.take()
		if n.deliver(ctx, hints) {
			time.Sleep(hintPause)
		} else {
			n.outbox.add(hints...)
			time.Sleep(retryPause)
		}
	}
}

func (n *Node) deliver(ctx context.Context, hints []Hint) bool {
	leader, _ := n.raft.LeaderWithID()
	if leader == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := call[struct{}](ctx, n.caller, leader, "Hear", hints)
	return err == nil
}
