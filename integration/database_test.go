package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
)

// tester is what our helpers need of *testing.T, *testing.B and *rapid.T.
type tester interface {
	require.TestingT
	Helper()
	Cleanup(func())
}

var databaseCount atomic.Int32

// database is a fresh database, with its owner's session through the proxy.
type database struct {
	*client
	site *site
	name string
}

func (s *site) newDatabase(t testing.TB) *database {
	db := &database{site: s, name: fmt.Sprint("test", databaseCount.Add(1))}
	admin := connect(t, s.server.URL(s.server.Address, "postgres"))
	admin.exec("CREATE DATABASE " + db.name + " OWNER app")
	// The fallback would make a broken delta look right.
	admin.exec("ALTER DATABASE " + db.name + " SET freshet.on_fallback = 'error'")
	admin.exec("ALTER DATABASE " + db.name + " SET freshet.max_wait = '30s'")
	t.Cleanup(func() {
		if t.Failed() && testing.Verbose() {
			t.Logf("node:\n%s\nPostgres:\n%s", s.log(), tail(s.server.LogFile()))
		}
		admin := connect(t, s.server.URL(s.server.Address, "postgres"))
		admin.exec("ALTER DATABASE " + db.name + " ALLOW_CONNECTIONS false")
		eventually(t, "the database is dropped", func() bool {
			admin.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '" + db.name + "'")
			return admin.try("DROP DATABASE "+db.name) == nil
		})
	})
	db.client = db.proxied(t, "app")
	return db
}

func (db *database) proxied(t tester, role string) *client {
	return connect(t, db.site.url(role, db.site.listen, db.name))
}

func (db *database) direct(t tester, role string) *client {
	return connect(t, db.site.url(role, db.site.server.Address, db.name))
}

// client is one session. Its methods use the simple protocol and fail the test on an error.
type client struct {
	t       tester
	conn    *pgx.Conn
	notices []string
}

func connect(t tester, url string) *client {
	config, err := pgx.ParseConfig(url)
	require.NoError(t, err)
	c := &client{t: t}
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		c.notices = append(c.notices, strings.TrimSpace(notice.Message+" "+notice.Detail+notice.Hint))
	}
	c.conn, err = pgx.ConnectConfig(context.Background(), config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.conn.Close(context.Background()) })
	return c
}

func (c *client) run(sql string) ([]*pgconn.Result, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*patience)
	defer cancel()
	return c.conn.PgConn().Exec(ctx, sql).ReadAll()
}

func (c *client) try(sql string) error {
	_, err := c.run(sql)
	return err
}

// exec returns the command tags.
func (c *client) exec(sql string) []string {
	c.t.Helper()
	results, err := c.run(sql)
	require.NoError(c.t, err, sql)
	var tags []string
	for _, result := range results {
		tags = append(tags, result.CommandTag.String())
	}
	return tags
}

// rows returns the last result as sorted lines, with values between bars.
func (c *client) rows(sql string) []string {
	c.t.Helper()
	results, err := c.run(sql)
	require.NoError(c.t, err, sql)
	return lines(results[len(results)-1].Rows)
}

func lines(rows [][][]byte) []string {
	text := []string{}
	for _, row := range rows {
		values := make([]string, len(row))
		for i, value := range row {
			if values[i] = string(value); value == nil {
				values[i] = "NULL"
			}
		}
		text = append(text, strings.Join(values, "|"))
	}
	slices.Sort(text)
	return text
}

func (c *client) value(sql string) string {
	c.t.Helper()
	return strings.Join(c.rows(sql), "\n")
}

func (c *client) expect(sql string, want ...string) {
	c.t.Helper()
	require.Equal(c.t, append([]string{}, slices.Sorted(slices.Values(want))...), c.rows(sql), sql)
}

// fails returns a statement's error, after proving that the connection still works.
func (c *client) fails(sql, code string) pgconn.PgError {
	c.t.Helper()
	err := c.try(sql)
	failure, ok := errors.AsType[*pgconn.PgError](err)
	require.True(c.t, ok, "%s: got %v, want SQLSTATE %s", sql, err, code)
	require.Equal(c.t, code, failure.Code, "%s: %s", sql, failure.Message)
	if c.conn.PgConn().TxStatus() == 'E' {
		c.exec("ROLLBACK")
	}
	c.expect("SELECT 1", "1")
	return *failure
}

// stream creates a stream table that is never recomputed, and never refreshed unless the test says so.
func (c *client) stream(name, query string) {
	c.t.Helper()
	c.exec("CREATE STREAM TABLE " + name + " WITH (schedule = 'manual', refresh_mode = 'differential') AS " + query)
}

// agrees checks that a read of a table gives a query's rows, spelled alike.
func (c *client) agrees(table, query string) {
	c.t.Helper()
	require.Equal(c.t, c.rows(query), c.rows("TABLE "+table), "%s AS %s", table, query)
}

// oracle returns the statement that counts the rows in which a read and its query differ.
func oracle(table, query string) string {
	return fmt.Sprintf("SELECT count(*) FROM ((TABLE %[1]s EXCEPT ALL (%[2]s)) UNION ALL ((%[2]s) EXCEPT ALL TABLE %[1]s)) wrong", table, query)
}

func (c *client) await(sql, want string) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if results, err := c.run(sql); err == nil && strings.Join(lines(results[len(results)-1].Rows), "\n") == want {
			return
		}
	}
	require.Equal(c.t, want, c.value(sql), "timed out waiting for %s", sql)
}

func eventually(t tester, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}
