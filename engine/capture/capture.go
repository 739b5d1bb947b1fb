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
	// fenceWaits is told how long each reader that had to wait for the stream did.
	fenceWaits func(time.Duration)

	// building is held for reading from the moment that a build asks for sources until it is their consumer.
	building sync.RWMutex
	// setup serialises changes to sources and to layouts.
	setup sync.Mutex
	// following is held while the children of a source move, and taken before setup.
	following sync.Mutex
	layouts   atomic.Pointer[layouts]
	// state is nil while the stream starts, and then its error or a nil error.
	state          atomic.Pointer[error]
	layoutsChanged wake.Signal
	// Word of a reader goes to the flusher and to the stream.
	flushDue, streamDue wake.Signal
	followDue           wake.Signal
	// hurried has the stream confirm each position as soon as it may.
	hurried atomic.Bool
	// Backlogged is told the OIDs of the stream tables whose sources have changes in their buffers. Set it before Run.
	Backlogged func(tables []uint32)
}

// New checks that the server allows a mode, and adopts it.
func New(ctx context.Context, leader *catalog.Leader, mode Mode, fenceWaits func(time.Duration), log *slog.Logger) (*Capture, error) {
	var walAvailable bool
	if err := leader.Call(ctx, catalog.Into(&walAvailable), "SELECT freshet_private.wal_available()"); err != nil {
		return nil, err
	}
	if !walAvailable && mode == WAL {
		return nil, fmt.Errorf("--capture %s needs wal_level = logical, a free replication slot and a role with REPLICATION", mode)
	} else if !walAvailable {
		mode = Trigger
	}
	c := &Capture{
		leader: leader, mode: mode, log: log, fenceWaits: fenceWaits,
		layoutsChanged: wake.NewSignal(), flushDue: wake.NewSignal(), streamDue: wake.NewSignal(), followDue: wake.NewSignal(),
	}
	return c, leader.Call(ctx, nil, "SELECT freshet_private.adopt_mode($1)", mode)
}

const choreInterval = 500 * time.Millisecond

// Run captures and trims until ctx is done or the leader is deposed.
func (c *Capture) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.keepStreaming(ctx) })
	for _, chore := range []catalog.Chore{
		{Name: "trim change buffers", Run: (&trimmer{c, map[int32]consumption{}}).trim, Interval: choreInterval},
		{Name: "release sources", Run: c.release, Interval: choreInterval, Rest: catalog.LongRest},
		{Name: "follow partitions", Run: c.followAll, Interval: choreInterval, Rest: catalog.LongRest, Due: c.followDue},
	} {
		group.Go(func() error { return c.leader.Repeat(ctx, c.log, chore) })
	}
	return group.Wait()
}

// ExpectReader says that a read is about to wait at the fence.
func (c *Capture) ExpectReader() {
	c.flushDue.Send()
	c.streamDue.Send()
}

// ExpectRefresh says that a client may be about to wait for some source's partitions to be followed.
func (c *Capture) ExpectRefresh() { c.followDue.Send() }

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
	for _, need := range needs {
		source, err := c.coverTable(ctx, need.Relation, need.Columns)
		if err == nil {
			err = c.awaitWriters(ctx, source)
		}
		if err == nil && len((*c.layouts.Load())[need.Relation]) > 0 {
			err = c.awaitStream(ctx)
		}
		if err == nil {
			err = c.followFamily(ctx, source)
		}
		if err != nil {
			return err
		}
	}
	return consume()
}

func (c *Capture) coverTable(ctx context.Context, relation uint32, columns []int16) (source int32, err error) {
	c.setup.Lock()
	defer c.setup.Unlock()
	if c.mode != Trigger {
		if err := c.leader.Call(ctx, nil, "SELECT freshet_private.create_publication()"); err != nil {
			return 0, err
		}
	}
	err = c.leader.Call(ctx, catalog.Into(&source), "SELECT freshet_private.capture_table($1::oid, $2, $3)", relation, columns, c.mode)
	return source, err
}

// awaitWriters returns once a source's present columns and children are captured from every transaction that a
// snapshot does not see. A commit is streamed before snapshots see it, and may have met the old layout.
func (c *Capture) awaitWriters(ctx context.Context, source int32) error {
	c.setup.Lock()
	defer c.setup.Unlock()
	var members []int32
	err := c.leader.Call(ctx, catalog.Into(&members), "SELECT array_agg(id) FROM freshet_private.members WHERE source = $1 AND NOT settled", source)
	if err == nil {
		err = c.loadLayouts(ctx)
	}
	if err != nil {
		return err
	}
	return c.forEach(ctx, members, "SELECT freshet_private.settle_member($1)")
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
