package catalog

import (
	"context"
	"maps"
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

	mutex sync.Mutex
	// renamed holds the names that this node's clients gave to tables by plain ALTER TABLE.
	renamed map[string]bool
}

// NewDirectory returns a directory that suspects every name until it runs.
func NewDirectory() *Directory {
	d := &Directory{born: time.Now(), ready: make(chan struct{}), expecting: wake.NewSignal(), renamed: map[string]bool{}}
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

// ExpectChange listens closely for a while, and suspects newName from now on unless it is empty.
func (d *Directory) ExpectChange(newName string) {
	if newName != "" {
		d.mutex.Lock()
		d.renamed[newName] = true
		d.mutex.Unlock()
		d.update(func(*Names) {})
	}
	d.expecting.Send()
}

func (d *Directory) update(change func(*Names)) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	current := d.names.Load()
	next := &Names{known: map[string]bool{}, announced: current.announced, deaf: current.deaf}
	maps.Copy(next.known, current.known)
	change(next)
	for name := range d.renamed {
		next.add(name)
	}
	if !next.equal(current) {
		d.names.Store(next)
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
		if d.update(func(n *Names) { n.deaf = !IsBarred(err) }); IsBarred(err) {
			pause = barredPause
			d.trustUntil(time.Now().Add(barredPause + lease))
		}
		markReady()
		select {
		case <-ctx.Done():
		case <-d.expecting:
		case <-time.After(pause):
		}
	}
}
