// Package engine maintains the stream tables of every database of one Postgres server.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet/engine/capture"
	"freshet/engine/catalog"
	"freshet/engine/refresh"
	"freshet/realtime"
)

// sessionSettings keep the service role's and the database's defaults out of our own sessions.
var sessionSettings = map[string]string{
	"application_name": "freshet", "search_path": "pg_catalog, pg_temp", "client_encoding": "UTF8",
	"default_transaction_isolation": "read committed", "default_transaction_read_only": "off",
	"statement_timeout": "0", "lock_timeout": "0", "idle_in_transaction_session_timeout": "0", "idle_session_timeout": "0",
	"standard_conforming_strings": "on", "DateStyle": "ISO", "jit": "off", "client_connection_check_interval": "1s",
}

// Engine is one node's part in that work. Every node follows names; the leader also captures and refreshes.
type Engine struct {
	upstream *pgxpool.Config
	mode     capture.Mode
	log      *slog.Logger
	// home is the name of the upstream URL's own database.
	home string

	mutex     sync.Mutex
	databases map[string]*database
	// startWorker is set while this node leads.
	startWorker func(*database)
}

// New installs Freshet's schema in the upstream URL's database.
func New(ctx context.Context, upstream *pgxpool.Config, mode capture.Mode, log *slog.Logger) (*Engine, error) {
	e := &Engine{upstream: upstream.Copy(), mode: mode, log: log, databases: map[string]*database{}}
	maps.Copy(e.upstream.ConnConfig.RuntimeParams, sessionSettings)
	err := e.connected(ctx, upstream.ConnConfig.Database, func(conn *pgx.Conn) error {
		var version int
		if err := conn.QueryRow(ctx, "SELECT current_database(), current_setting('server_version_num')::int / 10000").Scan(&e.home, &version); err != nil {
			return err
		}
		if version < 15 {
			return fmt.Errorf("PostgreSQL %d is too old: Freshet needs 15 or later", version)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return e, e.install(ctx, e.database(e.home))
}

// Ready returns nil if this node maintains the upstream URL's database.
func (e *Engine) Ready() error {
	if e.database(e.home).worker.Load() == nil {
		return errors.New("not maintaining stream tables yet")
	}
	return nil
}

func (e *Engine) configFor(database string) *pgxpool.Config {
	config := e.upstream.Copy()
	config.ConnConfig.Database = database
	return config
}

func (e *Engine) connected(ctx context.Context, database string, work func(*pgx.Conn) error) error {
	conn, err := pgx.ConnectConfig(ctx, e.configFor(database).ConnConfig)
	if err != nil {
		return err
	}
	return errors.Join(work(conn), conn.Close(ctx))
}

func (e *Engine) database(name string) *database {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.databases[name] == nil {
		e.databases[name] = &database{name: name}
	}
	return e.databases[name]
}

// install gives a database the schema, and a worker if this node leads. Its errors are *pgconn.PgError.
func (e *Engine) install(ctx context.Context, db *database) error {
	// Without a worker, the database may have been dropped and made again.
	if db.worker.Load() != nil {
		return nil
	}
	err := e.connected(ctx, db.name, func(conn *pgx.Conn) error {
		return catalog.Install(ctx, conn, realtime.SQL, capture.SQL, refresh.SQL)
	})
	if err != nil {
		return &pgconn.PgError{
			Severity: "ERROR", Code: "55000", Message: fmt.Sprintf("cannot install Freshet in database %q: %v", db.name, err),
			Hint: "The service role needs CONNECT and CREATE on the database.",
		}
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if !db.installed.Swap(true) && e.startWorker != nil {
		e.startWorker(db)
	}
	return nil
}
