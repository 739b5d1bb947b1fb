package engine

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"freshet/engine/capture"
	"freshet/engine/catalog"
	"freshet/engine/refresh"
	"freshet/engine/schedule"
)

const (
	restartPause = 200 * time.Millisecond
	// The database is gone, or no longer has our schema.
	noDatabase, noSchema = "3D000", "3F000"
)

// worker is the leader's running work on one database.
type worker struct {
	capture   *capture.Capture
	scheduler *schedule.Scheduler
}

// Lead maintains every database that has Freshet's schema until ctx is done.
func (e *Engine) Lead(ctx context.Context, term catalog.Term) {
	var workers sync.WaitGroup
	e.mutex.Lock()
	e.startWorker = func(db *database) { workers.Go(func() { e.keepWorking(ctx, db, term) }) }
	for _, db := range e.databases {
		if db.installed.Load() {
			e.startWorker(db)
		}
	}
	e.mutex.Unlock()

	e.discover(ctx)
	<-ctx.Done()
	e.mutex.Lock()
	e.startWorker = nil
	e.mutex.Unlock()
	workers.Wait()
}

// discover finds the databases in which an earlier run installed the schema.
func (e *Engine) discover(ctx context.Context) {
	var names []string
	err := e.connected(ctx, e.home, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT array_agg(datname::text) FROM pg_database
			WHERE datallowconn AND NOT datistemplate AND has_database_privilege(oid, 'CONNECT')`).Scan(&names)
	})
	if err != nil {
		e.log.Warn("cannot list databases", "error", err)
	}
	for _, name := range names {
		var installed bool
		err := e.connected(ctx, name, func(conn *pgx.Conn) (err error) {
			installed, err = catalog.IsInstalled(ctx, conn)
			return err
		})
		if installed {
			err = e.install(ctx, e.database(name))
		}
		if err != nil && ctx.Err() == nil {
			e.log.Warn("cannot look for stream tables", "database", name, "error", err)
		}
	}
}

func (e *Engine) keepWorking(ctx context.Context, db *database, term catalog.Term) {
	reported := ""
	for {
		err := e.work(ctx, db, term)
		if catalog.HasCode(err, noDatabase, noSchema) {
			db.installed.Store(false)
			return
		}
		if ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			e.log.Error("cannot maintain stream tables; retrying", "database", db.name, "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(restartPause):
		}
	}
}

// work always returns an error.
func (e *Engine) work(ctx context.Context, db *database, term catalog.Term) error {
	leader, err := catalog.Claim(ctx, e.configFor(db.name), term)
	if err != nil {
		return err
	}
	defer leader.Close()
	log := e.log.With("database", db.name)
	capturing, err := capture.New(ctx, leader, e.mode, log)
	if err != nil {
		return err
	}
	scheduler := schedule.New(&refresh.Refresher{Leader: leader, Capture: capturing}, log)
	db.worker.Store(&worker{capturing, scheduler})
	defer db.worker.Store(nil)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return capturing.Run(ctx) })
	group.Go(func() error { return scheduler.Run(ctx) })
	return group.Wait()
}
