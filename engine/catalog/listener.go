package catalog

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// listenInterval is how long DDL on another connection waits for this node at most; eagerInterval
	// applies for eagerSpell after a client of this node has sent DDL.
	listenInterval = 100 * time.Millisecond
	eagerInterval  = 2 * time.Millisecond
	eagerSpell     = time.Second
	// quietInterval applies once nothing has been written for quietAfter.
	quietInterval = 500 * time.Millisecond
	// reloadInterval bounds how long a plain ALTER TABLE … RENAME on a direct connection goes unnoticed.
	reloadInterval = time.Second
)

// listener is one session's side of the announcements.
type listener struct {
	directory *Directory
	conn      *pgx.Conn
	found     func()
	announced []int32
	reloaded  time.Time
	// snapshot is the one on which the names were last read, at the time changed.
	snapshot string
	changed  time.Time
}

func (l *listener) follow(ctx context.Context, markReady func()) (err error) {
	defer func() { err = errors.Join(err, l.conn.Close(context.WithoutCancel(ctx))) }()
	// From here on DDL waits for our answer. 5 is the class 'node' of lock_class, which may not exist yet.
	if _, err := l.conn.Exec(ctx, "SELECT pg_advisory_lock_shared($1, 0)", installLock+5); err != nil {
		return err
	}
	var eagerUntil time.Time
	for {
		began := time.Now()
		learned, err := l.listen(ctx)
		if err != nil {
			return err
		} else if learned {
			continue // answer at once
		}
		l.directory.trustUntil(began.Add(lease))
		markReady()
		pause := listenInterval
		if time.Now().Before(eagerUntil) {
			pause = eagerInterval
		} else if time.Since(l.changed) > quietAfter {
			pause = quietInterval
		}
		if expecting, err := l.rest(ctx, pause); err != nil {
			return err
		} else if expecting {
			eagerUntil = time.Now().Add(eagerSpell)
		}
		if len(l.announced) > 0 && time.Until(eagerUntil) > 50*eagerInterval {
			eagerUntil = time.Now().Add(50 * eagerInterval) // heard; stay close only for a prompt commit
		}
	}
}

// rest watches the session meanwhile, since DDL stops waiting for this node the moment that it ends.
func (l *listener) rest(ctx context.Context, pause time.Duration) (expecting bool, err error) {
	resting, interrupt := context.WithCancel(ctx)
	defer interrupt()
	rested := make(chan error)
	go func() {
		_, err := Rest(resting, l.conn, pause)
		rested <- err
	}()
	select {
	case err := <-rested:
		return false, err
	case <-l.directory.expecting:
		interrupt()
		<-rested // the next round finds out if the session has ended
		return true, nil
	}
}

// listen does one round, and reports whether the announcements changed.
func (l *listener) listen(ctx context.Context) (learned bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	if !l.directory.Installed() {
		if presence, err := Inspect(ctx, l.conn); err != nil || presence != Whole {
			l.changed = time.Now()
			l.directory.publish(&Names{deaf: err != nil || presence == Partial})
			return false, err
		}
		l.directory.installed.Store(true)
		l.found()
	}
	var announced []int32
	if err := l.conn.QueryRow(ctx, "SELECT freshet_private.hear($1)", l.announced).Scan(&announced); err != nil {
		return false, err
	}
	learned = !slices.Equal(announced, l.announced)
	if len(announced)+len(l.announced) == 0 && time.Since(l.reloaded) < reloadInterval {
		return false, nil
	}
	if learned {
		l.snapshot = ""
	}
	var names []string
	err = l.conn.QueryRow(ctx, `SELECT pg_current_snapshot()::text, CASE WHEN pg_current_snapshot()::text <> $1 THEN ARRAY(
		SELECT relname::text FROM freshet_private.stream_tables JOIN pg_class ON oid = relation WHERE NOT materialized_only) END`, l.snapshot).Scan(&l.snapshot, &names)
	if l.announced, l.reloaded = announced, time.Now(); err != nil || names == nil {
		return false, err
	}
	l.changed = l.reloaded
	view := &Names{known: map[string]bool{}, announced: announced}
	for _, name := range names {
		view.add(name)
	}
	l.directory.publish(view)
	return learned, nil
}
