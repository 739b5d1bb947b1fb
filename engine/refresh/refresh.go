// Package refresh builds stream tables and brings their stored rows up to date.
package refresh

import (
	"context"
	"embed"

	"github.com/jackc/pgx/v5"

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

// Tend builds and loads a stream table if it needs that, and refreshes it if at least threshold changes are pending.
// A threshold of zero never refreshes, and inUse says that the table has been read lately. It reports whether there was nothing to do.
func (r *Refresher) Tend(ctx context.Context, table int32, threshold int, inUse bool) (idle bool, err error) {
	if threshold == 1 {
		r.Capture.ExpectReader()
	}
	var found string
	visit := func() error {
		return r.Leader.Call(ctx, catalog.Into(&found), "SELECT freshet_private.tend($1, nullif($2, 0), $3)", table, threshold, inUse)
	}
	err = r.Leader.Attempt(ctx, func() error {
		err := visit()
		switch {
		case err != nil:
		case found == "unbuilt":
			err = r.Capture.Cover(ctx, table, func() error { return r.build(ctx, table) })
		case found == "out of step":
			err = r.Capture.Follow(ctx, table)
		default:
			return nil
		}
		if err != nil {
			return err
		}
		return visit()
	}, "freshet_private.record_failure", table)
	return err == nil && found == "idle", err
}

// Sweep drops what is left of dropped stream tables and past builds.
func (r *Refresher) Sweep(ctx context.Context) error {
	return r.Leader.Call(ctx, nil, "SELECT set_config('lock_timeout', '50ms', true), freshet_private.sweep()")
}

// ShedBacklogs applies MaxBacklog, and returns the names of the tables that were past it.
func (r *Refresher) ShedBacklogs(ctx context.Context) (shed []string, err error) {
	err = r.Leader.Call(ctx, catalog.Into(&shed), "SELECT freshet_private.shed_backlogs($1)", r.MaxBacklog)
	return shed, err
}

// TrimHistory forgets old refreshes.
func (r *Refresher) TrimHistory(ctx context.Context) error {
	return r.Leader.Call(ctx, nil, "SELECT freshet_private.trim_history($1)", keptHistory)
}

// Vacuum reclaims the dead rows of refreshes and trimmed buffers.
func (r *Refresher) Vacuum(ctx context.Context) error {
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
