package catalog

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// listenInterval is how long DDL on another connection waits for this node at most; eagerInterval
	// applies for eagerSpell after a client of this node has sent DDL.
	listenInterval = 100 * time.Millisecond
	eagerInterval  = 2 * time.Millisecond
	eagerSpell     = time.Second
	// reloadInterval bounds how long a plain ALTER TABLE … RENAME on a direct connection goes unnoticed.
	reloadInterval    = time.Second
	reconnectInterval = 250 * time.Millisecond
)

// Directory keeps a node's view of one database's names ahead of every commit; see 8_announce.sql.
type Directory struct {
	names atomic.Pointer[Names]
	ready chan struct{}
	wake  chan struct{}

	mutex sync.Mutex
	// renamed holds the names that this node's clients gave to tables by plain ALTER TABLE.
	renamed map[string]bool
}

// NewDirectory returns a directory that suspects every name until it runs.
func NewDirectory() *Directory {
	d := &Directory{ready: make(chan struct{}), wake: make(chan struct{}, 1), renamed: map[string]bool{}}
	d.names.Store(&Names{deaf: true})
	return d
}

// Names returns the current view.
func (d *Directory) Names() *Names { return d.names.Load() }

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
	select {
	case d.wake <- struct{}{}:
	default:
	}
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

// Run follows the database until ctx is done.
func (d *Directory) Run(ctx context.Context, config *pgx.ConnConfig) {
	markReady := sync.OnceFunc(func() { close(d.ready) })
	defer markReady()
	for ctx.Err() == nil {
		err := d.follow(ctx, config, markReady)
		// Where the service role may not connect, it has installed nothing.
		barred := HasCode(err, "42501", "3D000", "28000")
		d.update(func(n *Names) { n.deaf = !barred })
		markReady()
		pause := reconnectInterval
		if barred {
			pause = time.Minute
		}
		select {
		case <-ctx.Done():
		case <-d.wake:
		case <-time.After(pause):
		}
	}
}

func (d *Directory) follow(ctx context.Context, config *pgx.ConnConfig, markReady func()) (err error) {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.Close(context.WithoutCancel(ctx))) }()
	// From here on DDL waits for our answer. 5 is the class 'node' of lock_class, which may not exist yet.
	if _, err := conn.Exec(ctx, "SELECT pg_advisory_lock_shared($1, 0)", installLock+5); err != nil {
		return err
	}
	listener := listener{directory: d, conn: conn, announced: []int32{}}
	var eagerUntil time.Time
	for {
		learned, err := listener.listen(ctx)
		if err != nil {
			return err
		}
		markReady()
		pause := listenInterval
		if learned {
			continue // answer at once
		} else if time.Now().Before(eagerUntil) {
			pause = eagerInterval
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-d.wake:
			eagerUntil = time.Now().Add(eagerSpell)
		case <-time.After(pause):
		}
		if len(listener.announced) > 0 && time.Until(eagerUntil) > 50*eagerInterval {
			eagerUntil = time.Now().Add(50 * eagerInterval) // heard; stay close only for a prompt commit
		}
	}
}

// listener is one session's side of the announcements.
type listener struct {
	directory *Directory
	conn      *pgx.Conn
	installed bool
	announced []int32
	reloaded  time.Time
}

// listen does one round, and reports whether the announcements changed.
func (l *listener) listen(ctx context.Context) (learned bool, err error) {
	if !l.installed {
		if l.installed, err = IsInstalled(ctx, l.conn); err != nil || !l.installed {
			l.directory.update(func(n *Names) { *n = Names{known: map[string]bool{}, deaf: err != nil} })
			return false, err
		}
	}
	var announced []int32
	if err := l.conn.QueryRow(ctx, "SELECT freshet_private.hear($1)", l.announced).Scan(&announced); err != nil {
		return false, err
	}
	learned = !slices.Equal(announced, l.announced)
	if len(announced)+len(l.announced) == 0 && time.Since(l.reloaded) < reloadInterval {
		return false, nil
	}
	var names []string
	err = l.conn.QueryRow(ctx, `SELECT ARRAY(SELECT relname::text FROM freshet_private.stream_tables
		JOIN pg_class ON oid = relation WHERE NOT materialized_only)`).Scan(&names)
	if err != nil {
		return false, err
	}
	l.announced, l.reloaded = announced, time.Now()
	l.directory.update(func(n *Names) {
		*n = Names{known: map[string]bool{}, announced: announced}
		for _, name := range names {
			n.add(name)
		}
	})
	return learned, nil
}
