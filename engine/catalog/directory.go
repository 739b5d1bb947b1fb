package catalog

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet/engine/wake"
)

const (
	reconnectInterval = 250 * time.Millisecond
	// lease is how long names hold after a round of listening began. DDL waits longer than that for a silent node,
	// which may be frozen, and must not trust its names when it thaws.
	lease        = 2 * time.Second
	roundTimeout = 5 * time.Second
	barredPause  = time.Minute
)

var everyName = &Names{deaf: true}

// Directory keeps a node's view of one database's names ahead of every commit; see 8_announce.sql.
type Directory struct {
	names atomic.Pointer[Names]
	// expiry ends the lease, as a time since born.
	born      time.Time
	expiry    atomic.Int64
	installed atomic.Bool
	ready     chan struct{}
	expecting wake.Signal
}

// NewDirectory returns a directory that suspects every name until it runs.
func NewDirectory() *Directory {
	d := &Directory{born: time.Now(), ready: make(chan struct{}), expecting: wake.NewSignal()}
	d.names.Store(everyName)
	return d
}

// Names returns the current view.
func (d *Directory) Names() *Names {
	if time.Since(d.born) > time.Duration(d.expiry.Load()) {
		return everyName
	}
	return d.names.Load()
}

func (d *Directory) trustUntil(expiry time.Time) { d.expiry.Store(int64(expiry.Sub(d.born))) }

// Installed reports whether the database is known to have Freshet's schemas.
func (d *Directory) Installed() bool { return d.installed.Load() }

// Ready is closed after the first attempt to read the names.
func (d *Directory) Ready() <-chan struct{} { return d.ready }

// ExpectChange listens closely for a while.
func (d *Directory) ExpectChange() { d.expecting.Send() }

// publish keeps the current view if nothing has changed, since sessions remember what they worked out under it.
func (d *Directory) publish(names *Names) {
	if !names.equal(d.names.Load()) {
		d.names.Store(names)
	}
}

// Run follows the database until ctx is done, and calls found whenever it finds Freshet's schemas there.
func (d *Directory) Run(ctx context.Context, connect func(context.Context) (*pgx.Conn, error), found func()) {
	markReady := sync.OnceFunc(func() { close(d.ready) })
	defer markReady()
	for ctx.Err() == nil {
		conn, err := connect(ctx)
		if err == nil {
			err = (&listener{directory: d, conn: conn, found: found, announced: []int32{}}).follow(ctx, markReady)
		}
		d.installed.Store(false)
		pause := reconnectInterval
		if d.publish(&Names{deaf: !IsBarred(err)}); IsBarred(err) {
			pause = barredPause
			d.trustUntil(time.Now().Add(barredPause + lease))
		}
		markReady()
		_, _ = d.expecting.Within(ctx, pause)
	}
}
