// Package capture fills the change buffers, from WAL or by triggers, and trims them.
package capture

import (
	"context"
	"embed"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"freshet/engine/catalog"
	"freshet/engine/wake"
)

// SQL holds the functions that set capture up and record its progress.
//
//go:embed sql
var SQL embed.FS

// Mode says how changes are captured.
type Mode string

// The modes. Auto takes WAL wherever it can serve.
const (
	Auto    Mode = "auto"
	WAL     Mode = "wal"
	Trigger Mode = "trigger"
)

// Capture is the leader's capture of one database.
type Capture struct {
	leader *catalog.Leader
	mode   Mode
	log    *slog.Logger

	// building is held for reading from the moment that a build asks for sources until it is their consumer.
	building sync.RWMutex
	// setup serialises changes to sources and to layouts.
	setup   sync.Mutex
	layouts atomic.Pointer[layouts]
	// state is nil while the stream starts, and then its error or a nil error.
	state          atomic.Pointer[error]
	layoutsChanged wake.Signal
	// Word of a reader goes to the flusher and to the stream.
	flushDue, streamDue wake.Signal
	// hurried has the stream confirm each position as soon as it may.
	hurried atomic.Bool
}

// New checks that the server allows a mode, and adopts it.
func New(ctx context.Context, leader *catalog.Leader, mode Mode, log *slog.Logger) (*Capture, error) {
	var walAvailable bool
	if err := leader.Call(ctx, &walAvailable, "SELECT freshet_private.wal_available()"); err != nil {
		return nil, err
	}
	if !walAvailable && mode == WAL {
		return nil, fmt.Errorf("--capture %s needs wal_level = logical, a free replication slot and a role with REPLICATION", mode)
	} else if !walAvailable {
		mode = Trigger
	}
	c := &Capture{
		leader: leader, mode: mode, log: log,
		layoutsChanged: wake.NewSignal(), flushDue: wake.NewSignal(), streamDue: wake.NewSignal(),
	}
	return c, leader.Call(ctx, nil, "SELECT freshet_private.adopt_mode($1)", mode)
}

// Run captures and trims until ctx is done or the leader is deposed.
func (c *Capture) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.keepStreaming(ctx) })
	group.Go(func() error { return c.keepTrimming(ctx) })
	return group.Wait()
}

// ExpectReader says that a read is about to wait at the fence.
func (c *Capture) ExpectReader() {
	c.flushDue.Send()
	c.streamDue.Send()
}

// Cover captures every change to a stream table's sources from now on, and then calls consume.
func (c *Capture) Cover(ctx context.Context, table int32, consume func() error) error {
	c.building.RLock()
	defer c.building.RUnlock()
	type need struct {
		Relation uint32
		Columns  []int16
	}
	rows, _ := c.leader.Pool.Query(ctx, "SELECT * FROM freshet_private.capture_needs($1)", table)
	needs, err := pgx.CollectRows(rows, pgx.RowToStructByPos[need])
	if err != nil {
		return err
	}
	fromWAL := false
	for _, need := range needs {
		streamed, err := c.coverTable(ctx, need.Relation, need.Columns)
		if err != nil {
			return err
		}
		fromWAL = fromWAL || streamed
	}
	if fromWAL {
		if err := c.awaitStream(ctx); err != nil {
			return err
		}
	}
	return consume()
}

func (c *Capture) coverTable(ctx context.Context, relation uint32, columns []int16) (streamed bool, err error) {
	c.setup.Lock()
	defer c.setup.Unlock()
	if c.mode != Trigger {
		if err := c.leader.Call(ctx, nil, "SELECT freshet_private.create_publication()"); err != nil {
			return false, err
		}
	}
	if err := c.leader.Call(ctx, nil, "SELECT freshet_private.capture_table($1::oid, $2, $3)", relation, columns, c.mode); err != nil {
		return false, err
	}
	if err := c.loadLayouts(ctx); err != nil {
		return false, err
	}
	source := (*c.layouts.Load())[relation]
	if source == nil || source.writersAwaited {
		return source != nil, nil
	}
	// A commit is streamed before snapshots see it. One decoded with the old layout must be visible to the load.
	err = c.leader.Call(ctx, nil, "SELECT freshet_private.lock_briefly($1::oid, 'SHARE')", relation)
	source.writersAwaited = err == nil
	return true, err
}

const streamPollInterval = 2 * time.Millisecond

func (c *Capture) awaitStream(ctx context.Context) error {
	for {
		if state := c.state.Load(); state != nil {
			return *state
		}
		if err := wake.After(ctx, streamPollInterval); err != nil {
			return err
		}
	}
}
