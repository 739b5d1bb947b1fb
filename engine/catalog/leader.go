package catalog

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet/engine/wake"
)

const (
	// LeaderSessions bounds the pool of a database's leader.
	LeaderSessions = 8
	beatInterval   = time.Second
	// beatTimeout ends a claim whose session has gone silent, so that the next one starts on new connections.
	beatTimeout = 5 * time.Second
)

// Term identifies a spell of leadership.
type Term struct {
	Cluster string
	Number  uint64
	Nodes   func() []Node
}

// Node is a member of the cluster, as its leader sees it.
type Node struct {
	ID, Address      string
	Leading, Answers bool
}

// Leader is the right to work on one database. Postgres checks the term in each of its transactions.
type Leader struct {
	Pool *pgxpool.Pool
	// CheckTerm is the statement with which each transaction starts.
	CheckTerm string
	// Changed is sent when a stream table may have been created, changed or dropped.
	Changed wake.Signal

	term Term
	// control shows that the claim is alive, and hears of changes to the catalog.
	control   *pgx.Conn
	lastWrite atomic.Pointer[sighting]
}

// Claim takes over a database from any earlier leader, and brings its catalog to this release's.
func Claim(ctx context.Context, config *pgxpool.Config, term Term, code Code) (*Leader, error) {
	config = config.Copy()
	config.MaxConns = LeaderSessions
	config.ConnConfig.RuntimeParams["application_name"] = fmt.Sprint("freshet leader ", term.Number)
	// Work that a crash loses is done again, and its position is lost with it.
	config.ConnConfig.RuntimeParams["synchronous_commit"] = "off"
	// Well under deadlock_timeout, so that it is never the application's transaction that gives way.
	config.ConnConfig.RuntimeParams["lock_timeout"] = "100ms"
	// An owner's function could replace a named prepared statement with one of its own.
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	control, err := pgx.ConnectConfig(ctx, config.ConnConfig)
	if err != nil {
		return nil, err
	}
	token := rand.Text()
	l := &Leader{control: control, term: term, Changed: wake.NewSignal(), CheckTerm: "SELECT freshet_private.check_term('" + token + "')"}
	l.lastWrite.Store(&sighting{at: time.Now()})
	if err = l.claim(ctx, token, code); err == nil {
		l.Pool, err = pgxpool.NewWithConfig(ctx, config)
	}
	if err != nil {
		return nil, errors.Join(err, control.Close(ctx))
	}
	return l, nil
}

func (l *Leader) claim(ctx context.Context, token string, code Code) error {
	format, current, err := code.compare(ctx, l.control)
	if err == nil {
		err = awaitRestore(ctx, l.control)
	}
	if err != nil {
		return err
	}
	// One round trip, so that a node which freezes here holds no lock.
	var batch pgx.Batch
	batch.Queue("LISTEN freshet")
	batch.Queue("SELECT freshet_private.claim_leadership($1, $2, $3)", l.term.Cluster, l.term.Number, token)
	if err := l.control.SendBatch(ctx, &batch).Close(); err != nil || current {
		return err
	}
	return pgx.BeginTxFunc(ctx, l.control, l.transaction(), func(tx pgx.Tx) error { return code.upgrade(ctx, tx, format) })
}

// Hold shows other clusters that the claim is alive, until it is lost or ctx is done.
func (l *Leader) Hold(ctx context.Context) error {
	for {
		if err := l.beat(ctx); err != nil {
			return err
		}
		for next := time.Now().Add(beatInterval); time.Now().Before(next); {
			notified, err := Rest(ctx, l.control, time.Until(next))
			if err != nil {
				return err
			} else if notified {
				l.Changed.Send()
			}
		}
	}
}

func (l *Leader) beat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, beatTimeout)
	defer cancel()
	var batch pgx.Batch
	batch.Queue(l.CheckTerm)
	batch.Queue("SELECT freshet_private.beat($1)", l.term.Nodes())
	return l.control.SendBatch(ctx, &batch).Close()
}

// Close ends the sessions. A node with no successor also frees the database for any other cluster.
func (l *Leader) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), beatInterval)
	defer cancel()
	if len(l.term.Nodes()) == 1 {
		_, _ = l.control.Exec(ctx, l.CheckTerm+"; SELECT setval('freshet_private.heartbeat', 0)") // it lapses anyway
	}
	_ = l.control.Close(ctx)
	l.Pool.Close()
}

// Rest waits on an idle session for a notification or for a while, and notices at once if the session ends.
func Rest(ctx context.Context, session *pgx.Conn, pause time.Duration) (notified bool, err error) {
	resting, cancel := context.WithTimeout(ctx, pause)
	defer cancel()
	if _, err = session.WaitForNotification(resting); err != nil && resting.Err() != nil && !session.IsClosed() {
		return false, ctx.Err()
	}
	return err == nil, err
}

const resetSession = "SELECT freshet_private.reset_session()"

// Into returns the reader of a row into some pointers.
func Into(targets ...any) func(pgx.Row) error {
	return func(row pgx.Row) error { return row.Scan(targets...) }
}

// Call runs one statement under the term in a single round trip, and has its row read unless read is nil.
func (l *Leader) Call(ctx context.Context, read func(pgx.Row) error, sql string, args ...any) error {
	var batch pgx.Batch
	batch.Queue(l.CheckTerm)
	if call := batch.Queue(sql, args...); read != nil {
		call.QueryRow(read)
	}
	batch.Queue(resetSession)
	return l.Pool.SendBatch(ctx, &batch).Close()
}

// Attempt does work for the object with some id, and passes a failure that is the object's own to the SQL function record.
// The message may quote a row value, so it goes no further than the catalog.
func (l *Leader) Attempt(ctx context.Context, work func() error, record string, id int32) error {
	started := time.Now()
	err := work()
	if err == nil || ctx.Err() != nil || IsTransient(err) || IsDeposed(err) {
		return err
	}
	code, message := "XX000", err.Error()
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		if code, message = failure.Code, failure.Message; failure.Hint != "" {
			message += "\nHINT: " + failure.Hint
		}
	}
	var recorded bool
	if err := l.Call(ctx, Into(&recorded), "SELECT "+record+"($1, $2, $3, $4)", id, started, code, message); err != nil || !recorded {
		return err
	}
	return fmt.Errorf("SQLSTATE %s; its last_error has the message", code)
}

// Transact runs work in a transaction under the term.
func (l *Leader) Transact(ctx context.Context, work func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, l.Pool, l.transaction(), work)
}

func (l *Leader) transaction() pgx.TxOptions {
	return pgx.TxOptions{BeginQuery: "BEGIN; " + l.CheckTerm, CommitQuery: resetSession + "; COMMIT"}
}
