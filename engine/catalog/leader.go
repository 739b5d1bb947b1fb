package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet/rewrite/syntax"
)

// LeaderSessions bounds the pool of a database's leader.
const LeaderSessions = 6

// Term identifies a spell of leadership.
type Term struct {
	Cluster string
	Number  uint64
}

// Leader is the right to work on one database. Postgres checks the term in each of its transactions.
type Leader struct {
	Pool *pgxpool.Pool
	// CheckTerm is the statement with which each transaction starts.
	CheckTerm string
	// control holds the claim and hears of changes to the catalog.
	control *pgx.Conn
}

// Claim takes over a database from any earlier leader.
func Claim(ctx context.Context, config *pgxpool.Config, term Term) (*Leader, error) {
	config = config.Copy()
	config.MaxConns = LeaderSessions
	config.ConnConfig.RuntimeParams["application_name"] = "freshet leader"
	// Work that a crash loses is done again, and its position is lost with it.
	config.ConnConfig.RuntimeParams["synchronous_commit"] = "off"
	control, err := pgx.ConnectConfig(ctx, config.ConnConfig)
	if err != nil {
		return nil, err
	}
	arguments := fmt.Sprintf("(%s, %d)", syntax.QuoteText(term.Cluster), term.Number)
	leader := &Leader{control: control, CheckTerm: "SELECT freshet_private.check_term" + arguments}
	if _, err = control.Exec(ctx, "SET synchronous_commit = local; LISTEN freshet; SELECT freshet_private.claim_leadership"+arguments); err == nil {
		leader.Pool, err = pgxpool.NewWithConfig(ctx, config)
	}
	if err != nil {
		return nil, errors.Join(err, control.Close(ctx))
	}
	return leader, nil
}

// Close gives up the claim.
func (l *Leader) Close() {
	l.Pool.Close()
	_ = l.control.Close(context.Background())
}

// AwaitChange returns when a stream table may have been created, changed or dropped.
func (l *Leader) AwaitChange(ctx context.Context) error {
	_, err := l.control.WaitForNotification(ctx)
	return err
}

// resetSession undoes the settings that a user's function may have left in our session.
const resetSession = "RESET ALL"

// Call runs one statement under the term in a single round trip, and scans its row into result unless that is nil.
func (l *Leader) Call(ctx context.Context, result any, sql string, args ...any) error {
	var batch pgx.Batch
	batch.Queue(l.CheckTerm)
	if call := batch.Queue(sql, args...); result != nil {
		call.QueryRow(func(row pgx.Row) error { return row.Scan(result) })
	}
	batch.Queue(resetSession)
	return l.Pool.SendBatch(ctx, &batch).Close()
}

// Transact runs work in a transaction under the term.
func (l *Leader) Transact(ctx context.Context, work func(pgx.Tx) error) error {
	options := pgx.TxOptions{BeginQuery: "BEGIN; " + l.CheckTerm, CommitQuery: resetSession + "; COMMIT"}
	return pgx.BeginTxFunc(ctx, l.Pool, options, work)
}

// HasCode reports whether an error is Postgres's and has one of some SQLSTATEs.
func HasCode(err error, codes ...string) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, failure.Code)
}

// IsDeposed reports whether an error means that another leader has taken over.
func IsDeposed(err error) bool { return HasCode(err, "FR002") }

// IsContention reports whether work failed only because other work was in its way: a lock that timed
// out, a deadlock, a concurrent change, or a cancellation by DDL.
func IsContention(err error) bool { return HasCode(err, "55P03", "40P01", "40001", "57014") }
