package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"freshet/engine/catalog"
	"freshet/engine/wake"
)

const (
	pingInterval = time.Second
	// answerTimeout is how long a server may take to answer a ping or a login before it counts as gone.
	answerTimeout = 3 * time.Second
	searchPause   = 100 * time.Millisecond
)

// upstream follows the primary among the hosts of the upstream URL, through a session that it keeps open there.
type upstream struct {
	hosts   []*pgxpool.Config
	log     *slog.Logger
	session *pgx.Conn
	// primary is the last one found. lostAt is nil while it answers.
	primary atomic.Pointer[server]
	lostAt  atomic.Pointer[time.Time]
}

// server is one host, for as long as it is the primary.
type server struct {
	config   *pgxpool.Config
	replaced context.Context
	replace  context.CancelFunc
}

func findUpstream(ctx context.Context, config *pgxpool.Config, log *slog.Logger) (*upstream, error) {
	u := &upstream{hosts: splitHosts(config), log: log}
	return u, u.search(ctx)
}

// splitHosts returns a configuration for each host, with that host's own attempts with and without TLS.
func splitHosts(config *pgxpool.Config) []*pgxpool.Config {
	first := config.Copy()
	first.ConnConfig.Fallbacks = nil
	hosts := []*pgxpool.Config{first}
	for _, attempt := range config.ConnConfig.Fallbacks {
		if last := hosts[len(hosts)-1].ConnConfig; last.Host == attempt.Host && last.Port == attempt.Port {
			last.Fallbacks = append(last.Fallbacks, attempt)
			continue
		}
		next := first.Copy()
		next.ConnConfig.Host, next.ConnConfig.Port, next.ConnConfig.TLSConfig, next.ConnConfig.Fallbacks = attempt.Host, attempt.Port, attempt.TLSConfig, nil
		hosts = append(hosts, next)
	}
	return hosts
}

func (u *upstream) search(ctx context.Context) (failures error) {
	for _, host := range u.hosts {
		session, err := u.tryHost(ctx, host)
		if err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		u.session = session
		if old := u.primary.Load(); old == nil || old.config != host {
			next := &server{config: host}
			next.replaced, next.replace = context.WithCancel(context.Background())
			if u.primary.Store(next); old != nil {
				old.replace()
			}
		}
		u.lostAt.Store(nil)
		return nil
	}
	return failures
}

func (u *upstream) tryHost(ctx context.Context, host *pgxpool.Config) (*pgx.Conn, error) {
	config := host.ConnConfig.Copy()
	if len(u.hosts) > 1 {
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
	}
	ctx, cancel := context.WithTimeout(ctx, max(answerTimeout, config.ConnectTimeout))
	defer cancel()
	return pgx.ConnectConfig(ctx, config)
}

// follow returns when ctx is done.
func (u *upstream) follow(ctx context.Context) {
	for {
		err := u.watch(ctx)
		if ctx.Err() != nil {
			return
		}
		u.lostAt.Store(new(time.Now()))
		u.log.Warn("lost the database server", "error", err)
		for u.search(ctx) != nil {
			if wake.After(ctx, searchPause) != nil {
				return
			}
		}
		found := u.primary.Load().config.ConnConfig
		u.log.Info("found the database server", "host", found.Host, "port", found.Port)
	}
}

func (u *upstream) watch(ctx context.Context) (err error) {
	defer func() { _ = u.session.Close(context.WithoutCancel(ctx)) }()
	for err == nil {
		if _, err = catalog.Rest(ctx, u.session, pingInterval); err == nil {
			answered, cancel := context.WithTimeout(ctx, answerTimeout)
			err = u.session.Ping(answered)
			cancel()
		}
	}
	return err
}

// lostFor returns how long the primary has not answered.
func (u *upstream) lostFor() time.Duration {
	if since := u.lostAt.Load(); since != nil {
		return max(1, time.Since(*since))
	}
	return 0
}

// current returns the primary. Of several hosts, the last one known may have come back as a standby.
func (u *upstream) current() (*server, error) {
	if len(u.hosts) > 1 && u.lostFor() > 0 {
		return nil, fmt.Errorf("none of the %d upstream hosts is a primary that answers", len(u.hosts))
	}
	return u.primary.Load(), nil
}

func (s *server) configFor(database string) *pgxpool.Config {
	config := s.config.Copy()
	config.ConnConfig.Database = database
	return config
}

// connect opens a session of the service role.
func (u *upstream) connect(ctx context.Context, database string) (*pgx.Conn, error) {
	primary, err := u.current()
	if err != nil {
		return nil, err
	}
	ctx, cancel := primary.bound(ctx)
	defer cancel()
	return pgx.ConnectConfig(ctx, primary.configFor(database).ConnConfig)
}

func (u *upstream) connected(ctx context.Context, database string, work func(*pgx.Conn) error) error {
	conn, err := u.connect(ctx, database)
	if err != nil {
		return err
	}
	return errors.Join(work(conn), conn.Close(ctx))
}

// hasSchemas is false, with no error, for a database that the service role may not enter.
func (u *upstream) hasSchemas(ctx context.Context, database string) (found bool, _ error) {
	err := u.connected(ctx, database, func(conn *pgx.Conn) error {
		presence, err := catalog.Inspect(ctx, conn)
		found = presence == catalog.Whole
		return err
	})
	if catalog.IsBarred(err) {
		return false, nil
	}
	return found, err
}

func databaseNames(ctx context.Context, conn *pgx.Conn) (names []string, err error) {
	err = conn.QueryRow(ctx, `SELECT array_agg(datname::text) FROM pg_database
		WHERE datallowconn AND NOT datistemplate AND has_database_privilege(oid, 'CONNECT')`).Scan(&names)
	return names, err
}

// bound returns a context that also ends when another host becomes the primary. A host that has vanished closes nothing.
func (s *server) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	release := context.AfterFunc(s.replaced, cancel)
	return ctx, func() {
		release()
		cancel()
	}
}
