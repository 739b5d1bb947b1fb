package refresh

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"freshet/engine/delta"
)

// build compiles a stream table's query and installs the program, all in one transaction.
func (r *Refresher) build(ctx context.Context, table int32) error {
	return r.Leader.Transact(ctx, func(tx pgx.Tx) error {
		var mine bool
		err := tx.QueryRow(ctx, `SELECT pg_try_advisory_xact_lock(freshet_internal.lock_class('table'), $1)
			AND freshet_private.query_view($1) IS NOT NULL`, table).Scan(&mine)
		if err != nil || !mine {
			return err
		}
		if _, err := tx.Exec(ctx, "SELECT freshet_private.begin_build($1)", table); err != nil {
			return err
		}
		var query delta.Query
		if err := tx.QueryRow(ctx, "SELECT freshet_private.query_facts($1)", table).Scan(&query); err != nil {
			return err
		}
		program, err := delta.Compile(query, planner{ctx, tx, query})
		if err != nil {
			return err
		}
		_, err = tx.Exec(ctx, "SELECT freshet_private.install_build($1, $2, $3, $4, nullif($5, ''), $6, $7)",
			table, program.Setup, program.Refresh, query.Untracked == "", program.RecomputeReason, program.Explanation, program.Shape)
		return err
	})
}

// planner answers the compiler's questions from Postgres.
type planner struct {
	ctx   context.Context
	tx    pgx.Tx
	query delta.Query
}

func (p planner) Describe(sql string) (columns []delta.Column, complaint string, err error) {
	err = p.tx.QueryRow(p.ctx, "SELECT columns, coalesce(complaint, '') FROM freshet_private.describe($1, $2)",
		sql, p.query.SearchPath).Scan(&columns, &complaint)
	return columns, complaint, err
}

// Estimate plans as the owner, since planning calls the query's immutable functions.
func (p planner) Estimate(sql string) (float64, error) {
	var plans []struct {
		Plan struct {
			Rows float64 `json:"Plan Rows"`
		}
	}
	if err := p.tx.QueryRow(p.ctx, "SELECT freshet_private.run_as_owner($1, $2)", p.query.ID, "EXPLAIN (FORMAT JSON) "+sql).Scan(&plans); err != nil {
		return 0, err
	}
	if len(plans) == 0 {
		return 0, errors.New("EXPLAIN returned no plan")
	}
	return plans[0].Plan.Rows, nil
}
