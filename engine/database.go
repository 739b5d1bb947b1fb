package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"freshet/engine/catalog"
)

// linger is how long the directory outlives a database's last client. DROP DATABASE waits 5 s for our session.
const linger = 2 * time.Second

// database is this node's state for one database.
type database struct {
	name string
	// known is set if the database had the schema when this node last looked.
	known  atomic.Bool
	worker atomic.Pointer[worker]
	// refusal is set while this node leads and another cluster holds the database.
	refusal atomic.Pointer[pgconn.PgError]

	mutex sync.Mutex
	// directory runs while there are clients.
	directory     *catalog.Directory
	stopDirectory context.CancelFunc
	clients       int
	lastLeft      time.Time
}

// Handle is one client's hold on a database.
type Handle struct {
	*catalog.Directory
	engine *Engine
	db     *database
}

// Open returns a handle once the database's names are known.
func (e *Engine) Open(ctx context.Context, name string) *Handle {
	db := e.database(name)
	db.mutex.Lock()
	if db.clients++; db.directory == nil {
		running, stop := context.WithCancel(context.WithoutCancel(ctx))
		db.directory, db.stopDirectory = catalog.NewDirectory(), stop
		connect := func(ctx context.Context) (*pgx.Conn, error) { return e.upstream.connect(ctx, name) }
		go db.directory.Run(running, connect, func() { e.hint(db, 0) })
	}
	handle := &Handle{Directory: db.directory, engine: e, db: db}
	db.mutex.Unlock()
	select {
	case <-handle.Ready():
	case <-ctx.Done():
	}
	return handle
}

// Install makes sure that the database has Freshet's schema and is being maintained.
func (h *Handle) Install(ctx context.Context) error {
	if h.Installed() {
		return nil
	}
	return h.engine.install(ctx, h.db)
}

// NoteRead says that a stream table is about to be read.
func (h *Handle) NoteRead(table uint32) { h.engine.hint(h.db, table) }

// Close ends the hold.
func (h *Handle) Close() {
	db := h.db
	db.mutex.Lock()
	defer db.mutex.Unlock()
	if db.clients--; db.clients > 0 {
		return
	}
	db.lastLeft = time.Now()
	time.AfterFunc(linger, func() {
		db.mutex.Lock()
		defer db.mutex.Unlock()
		if db.clients == 0 && db.directory != nil && time.Since(db.lastLeft) >= linger {
			db.stopDirectory()
			db.directory = nil
		}
	})
}
