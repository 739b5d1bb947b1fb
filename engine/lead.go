package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"freshet/engine/capture"
	"freshet/engine/catalog"
	"freshet/engine/refresh"
	"freshet/engine/schedule"
	"freshet/engine/status"
	"freshet/engine/wake"
)

var restarts = wake.Backoff{First: 20 * time.Millisecond, Last: 500 * time.Millisecond}

const (
	// discoverInterval is how long a restored database that no client opens goes unnoticed.
	discoverInterval = time.Minute
	handoverNotice   = 600 * time.Millisecond
)

// reign is the work of one term.
type reign struct {
	// keepWorking returns when the term is over or the database has no schema.
	keepWorking func(*database)
	workers     sync.WaitGroup

	mutex sync.Mutex
	over  bool
	// asked has an entry for each database with a worker, set if it was asked for again since the worker began.
	asked map[*database]bool
}

// worker is the leader's running work on one database.
type worker struct {
	capture   *capture.Capture
	scheduler *schedule.Scheduler
}

// Lead maintains every database that has Freshet's schema until ctx is done.
func (e *Engine) Lead(ctx context.Context, term catalog.Term) {
	r := &reign{asked: map[*database]bool{}, keepWorking: func(db *database) { e.keepWorking(ctx, db, term) }}
	e.reign.Store(r)
	for _, db := range e.seenDatabases() {
		if db.known.Load() {
			r.adopt(db)
		}
	}
	for ctx.Err() == nil {
		pause := discoverInterval
		if err := e.discover(ctx); err != nil {
			pause = restarts.Last
		}
		_ = wake.After(ctx, pause)
	}
	e.reign.Store(nil)
	r.mutex.Lock()
	r.over = true
	r.mutex.Unlock()
	r.workers.Wait()
}

// PrepareHandover spares the next leader the WAL that this one has already decoded.
func (e *Engine) PrepareHandover(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, handoverNotice)
	defer cancel()
	var databases sync.WaitGroup
	for _, db := range e.seenDatabases() {
		if w := db.worker.Load(); w != nil {
			databases.Go(func() { _ = w.capture.ShortenReplay(ctx) }) // it only saves time
		}
	}
	databases.Wait()
}

// adopt makes sure that a database has a worker, and reports whether this node leads.
func (r *reign) adopt(db *database) bool {
	if r == nil {
		return false
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.over {
		return false
	}
	_, running := r.asked[db]
	if r.asked[db] = true; !running {
		r.workers.Go(func() {
			for r.takeRequest(db) {
				r.keepWorking(db)
			}
		})
	}
	return true
}

func (r *reign) takeRequest(db *database) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if !r.asked[db] || r.over {
		delete(r.asked, db)
		return false
	}
	r.asked[db] = false
	return true
}

// discover finds the databases that have the schema and no worker. An error means that it should run again soon.
func (e *Engine) discover(ctx context.Context) error {
	var names []string
	err := e.upstream.connected(ctx, e.home.name, func(conn *pgx.Conn) (err error) {
		names, err = databaseNames(ctx, conn)
		return err
	})
	for _, name := range names {
		db := e.database(name)
		if db.worker.Load() != nil || db == e.home && e.reign.Load().adopt(db) {
			continue
		}
		found, failure := e.upstream.hasSchemas(ctx, name)
		if err = errors.Join(err, failure); found {
			e.hint(db, 0)
		}
	}
	return err
}

func (e *Engine) keepWorking(ctx context.Context, db *database, term catalog.Term) {
	defer db.refusal.Store(nil)
	reported, pause := "", restarts.First
	for {
		started := time.Now()
		err := e.work(ctx, db, term)
		if errors.Is(err, catalog.ErrNotInstalled) || catalog.IsGone(err) {
			db.known.Store(false)
			return
		} else if ctx.Err() != nil {
			return
		}
		if time.Since(started) > restarts.Last {
			reported, pause = "", restarts.First
		}
		if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && catalog.IsTaken(err) {
			db.refusal.Store(refusal)
		}
		// A first failure is usually a change of leader or a restart of Postgres, which is logged as such.
		if pause == restarts.Last && e.upstream.lostFor() == 0 && err.Error() != reported {
			reported = err.Error()
			e.log.Error("cannot maintain stream tables; retrying", "database", db.name, "error", err)
		}
		_ = wake.After(ctx, pause)
		pause = restarts.Next(pause)
	}
}

// work always returns an error.
func (e *Engine) work(ctx context.Context, db *database, term catalog.Term) error {
	primary, err := e.upstream.current()
	if err != nil {
		return err
	}
	ctx, cancel := primary.bound(ctx)
	defer cancel()
	leader, err := catalog.Claim(ctx, primary.configFor(db.name), term, e.code)
	if err != nil {
		return err
	}
	defer leader.Close()
	log := e.log.With("database", db.name)
	capturing, err := capture.New(ctx, leader, e.config.Capture, func(waited time.Duration) { e.config.FenceWaited(db.name, waited) }, log)
	if err != nil {
		return err
	}
	scheduler := schedule.New(&refresh.Refresher{Leader: leader, Capture: capturing, MaxBacklog: e.config.MaxBacklog}, log)
	capturing.Backlogged = scheduler.NoteChanges
	db.refusal.Store(nil)
	db.worker.Store(&worker{capturing, scheduler})

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return leader.Hold(ctx) })
	group.Go(func() error { return capturing.Run(ctx) })
	group.Go(func() error { return scheduler.Run(ctx) })
	group.Go(func() error { return status.WatchSubscribers(ctx, leader, e.config.SubscriberLagLimit, log) })
	<-ctx.Done()
	db.worker.Store(nil)
	return group.Wait()
}
