// Package engine maintains the stream tables of every database of one Postgres server.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet/engine/capture"
	"freshet/engine/catalog"
	"freshet/engine/pipeline"
	"freshet/engine/refresh"
	"freshet/engine/status"
	"freshet/realtime"
)

// sessionSettings keep the service role's and the database's defaults out of our own sessions.
var sessionSettings = map[string]string{
	"application_name": "freshet", "search_path": "pg_catalog, pg_temp", "client_encoding": "UTF8",
	"default_transaction_isolation": "read committed", "default_transaction_read_only": "off",
	"statement_timeout": "0", "lock_timeout": "0", "idle_in_transaction_session_timeout": "0", "idle_session_timeout": "0",
	"standard_conforming_strings": "on", "DateStyle": "ISO", "jit": "off",
	// The sessions of a node whose host has vanished end within a minute.
	"client_connection_check_interval": "1s", "tcp_keepalives_idle": "20", "tcp_keepalives_interval": "10", "tcp_keepalives_count": "3",
}

// unfitAfter keeps a restart of Postgres, which every node loses at once, from moving leadership.
const unfitAfter = time.Second

// Config is what an engine needs from outside.
type Config struct {
	Upstream *pgxpool.Config
	Capture  capture.Mode
	// MaxBacklog is the number of pending changes past which a table that is not being refreshed gives them up.
	MaxBacklog int64
	// SubscriberLagLimit is the WAL, in bytes, by which a subscriber may lag before we warn.
	SubscriberLagLimit int64
	// FenceWaited is told how long a reader waited for capture of a database.
	FenceWaited func(database string, waited time.Duration)
	// TellLeader has Hear called on the leader. It must not wait.
	TellLeader func(database string, table uint32)
}

// Engine is one node's part in that work. Every node follows names; the leader also captures and refreshes.
type Engine struct {
	config   Config
	upstream *upstream
	code     catalog.Code
	log      *slog.Logger
	// home is the upstream URL's own database.
	home *database
	// reign is set while this node leads.
	reign atomic.Pointer[reign]

	reporting sync.Mutex
	mutex     sync.Mutex
	databases map[string]*database
}

// New installs Freshet's schema in the upstream URL's database.
func New(ctx context.Context, config Config, log *slog.Logger) (*Engine, error) {
	config.Upstream = withSessionSettings(config.Upstream)
	code, err := catalog.Assemble(realtime.SQL, capture.SQL, refresh.SQL, pipeline.SQL, status.SQL)
	if err != nil {
		return nil, err
	}
	e := &Engine{config: config, code: code, log: log, databases: map[string]*database{}}
	if e.upstream, err = findUpstream(ctx, config.Upstream, log); catalog.HasCode(err, "08P01") {
		return nil, fmt.Errorf("--upstream must be Postgres itself; name a pooler with --pooler: %w", err)
	} else if err != nil {
		return nil, err
	}
	var home string
	var version int
	err = e.upstream.session.QueryRow(ctx, "SELECT current_database(), current_setting('server_version_num')::int / 10000").Scan(&home, &version)
	if err != nil {
		return nil, err
	} else if version < 15 {
		return nil, fmt.Errorf("PostgreSQL %d is too old: Freshet needs 15 or later", version)
	}
	e.home = e.database(home)
	return e, e.install(ctx, e.home)
}

// Run follows the primary server until ctx is done.
func (e *Engine) Run(ctx context.Context) { e.upstream.follow(ctx) }

// Primary returns the address and TLS settings of the server to which clients belong.
func (e *Engine) Primary() (*pgconn.Config, error) {
	primary, err := e.upstream.current()
	if err != nil {
		return nil, err
	}
	return &primary.config.ConnConfig.Config, nil
}

// Fit reports whether this node could lead.
func (e *Engine) Fit() bool { return e.upstream.lostFor() < unfitAfter }

// Ready returns nil if this node reaches Postgres and, should it lead, nothing keeps it from the upstream URL's
// database. With leading set, it must also be at work there.
func (e *Engine) Ready(leading bool) error {
	if e.upstream.lostFor() > 0 {
		return errors.New("the database server does not answer")
	} else if refusal := e.home.refusal.Load(); refusal != nil {
		return refusal
	} else if leading && e.home.worker.Load() == nil {
		return errors.New("not maintaining stream tables yet")
	}
	return nil
}

func (e *Engine) database(name string) *database {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.databases[name] == nil {
		e.databases[name] = &database{name: name}
	}
	return e.databases[name]
}

func (e *Engine) seenDatabases() []*database {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	return slices.Collect(maps.Values(e.databases))
}

// install gives a database the schema, and tells the leader. Its errors are *pgconn.PgError.
func (e *Engine) install(ctx context.Context, db *database) error {
	err := e.upstream.connected(ctx, db.name, func(conn *pgx.Conn) error { return e.code.Install(ctx, conn) })
	if err != nil {
		failure := &pgconn.PgError{Severity: "ERROR", Code: "55000", Message: fmt.Sprintf("cannot install Freshet in database %q: %v", db.name, err)}
		if !errors.Is(err, catalog.ErrNewerFormat) {
			failure.Hint = "The service role needs CONNECT and CREATE on the database."
		}
		return failure
	}
	e.hint(db, 0)
	return nil
}

// Hear tells the leader that a database has the schema, and that a table is about to be read unless it is zero.
func (e *Engine) Hear(database string, table uint32) { e.hint(e.database(database), table) }

func (e *Engine) hint(db *database, table uint32) {
	if w := db.worker.Load(); w != nil {
		w.capture.ExpectReader()
		if w.scheduler.NoteRead(table); table == 0 {
			w.capture.ExpectRefresh()
		}
	} else if db.known.Store(true); !e.reign.Load().adopt(db) {
		e.config.TellLeader(db.name, table)
	}
}
