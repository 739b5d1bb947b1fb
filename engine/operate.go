package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet/engine/catalog"
	"freshet/engine/status"
)

// Report describes every database that has Freshet's schemas, with so many refreshes of each table.
func (e *Engine) Report(ctx context.Context, refreshes int) status.Report {
	e.reporting.Lock() // so that a flood of requests takes one session
	defer e.reporting.Unlock()
	report := status.Report{Leading: e.reign.Load() != nil, Databases: []status.Database{}, Unreachable: []string{}}
	databases := slices.SortedFunc(slices.Values(e.seenDatabases()), func(a, b *database) int { return strings.Compare(a.name, b.name) })
	for _, db := range databases {
		if db != e.home && !db.known.Load() && db.worker.Load() == nil {
			continue
		}
		err := e.upstream.connected(ctx, db.name, func(conn *pgx.Conn) error {
			described, err := status.Describe(ctx, conn, refreshes)
			if err == nil {
				report.Databases = append(report.Databases, described)
			}
			return err
		})
		if err != nil && !catalog.IsGone(err) {
			report.Unreachable = append(report.Unreachable, db.name)
		}
	}
	return report
}

// withSessionSettings returns the configuration for our own sessions.
func withSessionSettings(config *pgxpool.Config) *pgxpool.Config {
	config = config.Copy()
	maps.Copy(config.ConnConfig.RuntimeParams, sessionSettings)
	return config
}

// Operator works on a server without running a node.
type Operator struct{ upstream *upstream }

// Operate connects to the primary. Close the result.
func Operate(ctx context.Context, config *pgxpool.Config) (*Operator, error) {
	found, err := findUpstream(ctx, withSessionSettings(config), nil)
	return &Operator{found}, err
}

// Close ends its session.
func (o *Operator) Close(ctx context.Context) { _ = o.upstream.session.Close(ctx) }

// Examine checks the server, and the upstream URL's database.
func (o *Operator) Examine(ctx context.Context) ([]status.Finding, error) {
	return status.Examine(ctx, o.upstream.session)
}

// Installed returns the databases that have Freshet's schemas.
func (o *Operator) Installed(ctx context.Context) (installed []string, _ error) {
	names, err := databaseNames(ctx, o.upstream.session)
	for _, name := range names {
		if found, failure := o.upstream.hasSchemas(ctx, name); found {
			installed = append(installed, name)
		} else {
			err = errors.Join(err, failure)
		}
	}
	return installed, err
}

// Uninstall removes Freshet from a database in one transaction.
func (o *Operator) Uninstall(ctx context.Context, database string) error {
	err := o.upstream.connected(ctx, database, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, `SELECT freshet_private.uninstall(); DROP SCHEMA freshet, freshet_internal, freshet_private, "stream table" CASCADE`)
		return err
	})
	if err != nil {
		return fmt.Errorf("uninstall from database %q: %w", database, err)
	}
	return nil
}
