// Package refresh builds stream tables and brings their stored rows up to date.
package refresh

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"freshet/engine/capture"
	"freshet/engine/catalog"
)

// SQL holds the functions that install a build and run a refresh.
//
//go:embed sql
var SQL embed.FS

// keptHistory is the number of refreshes remembered for each stream table.
const keptHistory = 200

// Refresher does the leader's work on the stream tables of one database.
type Refresher struct {
	Leader  *catalog.Leader
	Capture *capture.Capture
	// MaxBacklog bounds the pending changes of a table that is not being refreshed.
	MaxBacklog int64
}

// Tend builds and loads a stream table if it needs that, and refreshes it if at least threshold changes
// are pending. A threshold of zero never refreshes. A failure that is the table's own is recorded on it.
func (r *Refresher) Tend(ctx context.Context, table int32, threshold int) error {
	started := time.Now()
	err := r.tend(ctx, table, threshold)
	if err == nil || ctx.Err() != nil || catalog.IsTransient(err) || catalog.IsDeposed(err) {
		return err
	}
	code, message := "XX000", err.Error()
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		if code, message = failure.Code, failure.Message; failure.Hint != "" {
			message += "\nHINT: " + failure.Hint
		}
	}
	var recorded bool
	if err := r.Leader.Call(ctx, &recorded, "SELECT freshet_private.record_failure($1, $2, $3, $4)", table, started, code, message); err != nil || !recorded {
		return err
	}
	// The message may quote a row value, so it goes no further than the catalog.
	return fmt.Errorf("SQLSTATE %s; see last_error in freshet.stream_tables", code)
}

func (r *Refresher) tend(ctx context.Context, table int32, threshold int) error {
	const visit = "SELECT freshet_private.tend($1, nullif($2, 0))"
	if threshold == 1 {
		r.Capture.ExpectReader()
	}
	var found string
	if err := r.Leader.Call(ctx, &found, visit, table, threshold); err != nil || found != "unbuilt" {
		return err
	}
	if err := r.Capture.Cover(ctx, table, func() error { return r.build(ctx, table) }); err != nil {
		return err
	}
	return r.Leader.Call(ctx, nil, visit, table, threshold)
}

// Sweep drops what is left of dropped stream tables and past builds.
func (r *Refresher) Sweep(ctx context.Context) error {
	return r.Leader.Call(ctx, nil, "SELECT set_config('lock_timeout', '50ms', true), freshet_private.sweep()")
}

// ShedBacklogs applies MaxBacklog, and returns the names of the tables that were past it.
func (r *Refresher) ShedBacklogs(ctx context.Context) (shed []string, err error) {
	err = r.Leader.Call(ctx, &shed, "SELECT freshet_private.shed_backlogs($1)", r.MaxBacklog)
	return shed, err
}

// Vacuum trims the history and reclaims the dead rows of refreshes and trimmed buffers.
func (r *Refresher) Vacuum(ctx context.Context) error {
	if err := r.Leader.Call(ctx, nil, "SELECT freshet_private.trim_history($1)", keptHistory); err != nil {
		return err
	}
	rows, _ := r.Leader.Pool.Query(ctx, "SELECT freshet_private.bloated_tables()")
	bloated, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for _, table := range bloated {
		if err == nil {
			// Truncating would take a lock that blocks readers.
			_, err = r.Leader.Pool.Exec(ctx, "VACUUM (SKIP_LOCKED, TRUNCATE false) "+table)
		}
	}
	return err
}
