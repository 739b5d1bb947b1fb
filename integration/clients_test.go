package integration

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet/cmd/freshet/localpg"
)

const (
	createTotals = "CREATE STREAM TABLE totals WITH (schedule = 'manual', refresh_mode = 'differential') AS " + salesQuery
	// debianPython is the one that sees Debian's packages.
	debianPython = "/usr/bin/python3"
	jdbcDriver   = "/usr/share/java/postgresql.jar"
)

// need skips a test unless a command succeeds. With FRESHET_ALL_CLIENTS set it fails it.
func need(t testing.TB, probe ...string) {
	command := exec.Command(probe[0], probe[1:]...)
	command.Dir = "testdata/clients"
	if err := command.Run(); err != nil && os.Getenv("FRESHET_ALL_CLIENTS") == "" {
		t.Skipf("%s: %v; make test-clients installs it", probe, err)
	} else {
		require.NoError(t, err, probe)
	}
}

// command prepares a client program whose environment points at an address.
func (db *database) command(address, role, program string, args ...string) *exec.Cmd {
	host, port, _ := net.SplitHostPort(address)
	command := exec.Command(program, args...)
	command.Dir = "testdata/clients"
	command.Env = append(os.Environ(), "PGHOST="+host, "PGPORT="+port, "PGUSER="+role, "PGPASSWORD="+db.site.server.Password, "PGDATABASE="+db.name)
	return command
}

func output(t testing.TB, command *exec.Cmd) string {
	var complaints bytes.Buffer
	command.Stderr = &complaints
	printed, err := command.Output()
	require.NoError(t, err, "%s%s", printed, &complaints)
	return string(printed)
}

// TestClientDrivers runs programs that each create a stream table, and twice add 10 to it and read it.
func TestClientDrivers(t *testing.T) {
	for name, driver := range map[string]struct{ probe, run []string }{
		"psycopg":       {[]string{debianPython, "-c", "import psycopg"}, []string{debianPython, "psycopg_client.py"}},
		"asyncpg":       {[]string{debianPython, "-c", "import asyncpg"}, []string{debianPython, "asyncpg_client.py"}},
		"SQLAlchemy":    {[]string{debianPython, "-c", "import alembic, psycopg2"}, []string{debianPython, "sqlalchemy_client.py"}},
		"node-postgres": {[]string{"node", "-e", "require('pg')"}, []string{"node", "node_client.js"}},
		"JDBC":          {[]string{"javap", "-cp", jdbcDriver, "org.postgresql.Driver"}, []string{"java", "-cp", jdbcDriver, "JdbcClient.java"}},
	} {
		t.Run(name, func(t *testing.T) {
			need(t, driver.probe...)
			db := walSite(t).newDatabase(t)
			db.exec(salesTable)
			require.Equal(t, "CREATE STREAM TABLE\n13\n23\n", output(t, db.command(db.site.listen, "app", driver.run[0], driver.run[1:]...)))
		})
	}
}

// usePgx creates a stream table and reads it in some of pgx's ways.
func usePgx(t *testing.T, url string, modes ...pgx.QueryExecMode) {
	ctx, session := context.Background(), connect(t, url)
	session.exec(salesTable)
	var want int64 = 3
	for _, mode := range modes {
		for _, sql := range []string{"DROP STREAM TABLE IF EXISTS totals", createTotals} {
			rows, _ := session.conn.Query(ctx, sql, mode)
			rows.Close()
			require.NoError(t, rows.Err(), mode)
		}
		session.exec("INSERT INTO sales VALUES ('a', 10)")
		var total int64
		require.NoError(t, session.conn.QueryRow(ctx, "SELECT total FROM totals WHERE shop = $1", mode, "a").Scan(&total), mode)
		want += 10
		require.Equal(t, want, total, mode)
		session.expect("SELECT 1; "+oracle("totals", salesQuery), "0")
		session.fails("SELECT nope FROM totals", "42703")
	}
}

func TestClientPgx(t *testing.T) {
	db := walSite(t).newDatabase(t)
	usePgx(t, db.site.url("app", db.site.listen, db.name), pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe,
		pgx.QueryExecModeDescribeExec, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol)
}

func TestClientPsql(t *testing.T) {
	db := walSite(t).newDatabase(t)
	psql := func(input string) *exec.Cmd {
		command := db.command(db.site.listen, "app", db.site.server.Program("psql"), "-XAt", "-v", "ON_ERROR_STOP=1")
		command.Stdin = strings.NewReader(input)
		return command
	}
	db.exec(salesTable)
	require.Equal(t, "CREATE STREAM TABLE\nshop|text|||\ntotal|bigint|||\nCOPY 1\n13\na,13\nb,5\n", output(t, psql(createTotals+";\r\n"+
		"\\d totals\n\\copy sales FROM stdin\na\t10\n\\.\n\\set shop a\nSELECT total FROM totals WHERE shop = :'shop';\n"+
		"\\copy (TABLE totals ORDER BY 1) TO stdout CSV\n")))

	var complaints bytes.Buffer
	sleeper := psql("SELECT pg_sleep(100) FROM totals;")
	sleeper.Stderr = &complaints
	require.NoError(t, sleeper.Start())
	db.await("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND application_name = 'psql'", "1")
	require.NoError(t, sleeper.Process.Signal(syscall.SIGINT))
	require.Error(t, sleeper.Wait())
	require.Contains(t, complaints.String(), "canceling statement due to user request")
}

func TestClientPgbench(t *testing.T) {
	db := walSite(t).newDatabase(t)
	pgbench := func(script string, args ...string) string {
		command := db.command(db.site.listen, "app", db.site.server.Program("pgbench"), args...)
		command.Stdin = strings.NewReader(script)
		return output(t, command)
	}
	pgbench("", "--initialize")
	const query = "SELECT bid, sum(abalance) FROM pgbench_accounts JOIN pgbench_branches USING (bid) WHERE aid <= 500 GROUP BY 1"
	// The division fails unless the read agrees with the query.
	write, read := "\\set id random(1, 500)\nUPDATE pgbench_accounts SET abalance = abalance + :id WHERE aid = :id;\n",
		"SELECT 1 / (count(*) = 0)::int FROM ((SELECT * FROM balances WHERE bid <= :id) EXCEPT ("+query+")) wrong;\n"
	pipeline := "\\startpipeline\n" + read + read + "\\endpipeline\n"
	for _, way := range [][2]string{{"simple", read}, {"extended", read}, {"prepared", read}, {"prepared", pipeline}} {
		flags, script := []string{"--no-vacuum", "--file=-", "--protocol=" + way[0]}, write+way[1]
		pgbench("DROP STREAM TABLE IF EXISTS balances;\nCREATE STREAM TABLE balances"+differential+query+";", append(flags, "--transactions=1")...)
		require.Contains(t, pgbench(script, append(flags, "--client=4", "--transactions=25")...), "actually processed: 100/100")
	}
	require.Contains(t, pgbench("", "--client=2", "--transactions=50"), "actually processed: 100/100")
	db.expect(oracle("balances", query), "0")
}

func TestClientPgDumpAndPgRestore(t *testing.T) {
	old, restored := newSales(t, walSite(t)), walSite(t).newDatabase(t)
	old.exec("CREATE VIEW above AS TABLE totals")
	dump := filepath.Join(t.TempDir(), "dump")
	output(t, old.command(old.site.listen, "service", old.site.server.Program("pg_dump"), "--format=custom", "--file="+dump))
	output(t, restored.command(old.site.listen, "postgres", old.site.server.Program("pg_restore"), "--exit-on-error", "--jobs=2", "--dbname="+restored.name, dump))
	restored.exec("INSERT INTO sales VALUES ('b', 1)")
	restored.staysRight("above", salesQuery)
}

func TestTheLeaderLetsASlowRestoreFinish(t *testing.T) {
	t.Parallel()
	old, restored := newSales(t, walSite(t)), walSite(t).newDatabase(t)
	dump := output(t, old.command(old.site.listen, "service", old.site.server.Program("pg_dump")))
	require.Contains(t, dump, "\nCREATE PUBLICATION")
	restore := restored.command(old.site.listen, "postgres", old.site.server.Program("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", "application_name=pg_restore")
	restore.Stdin = strings.NewReader(strings.Replace(dump, "\nCREATE PUBLICATION", "\nSELECT pg_sleep(3); CREATE PUBLICATION", 1))
	output(t, restore)
	restored.staysRight("totals", salesQuery)
}

// startPgBouncer starts a pooler in front of an address, and returns its own.
func (s *site) startPgBouncer(t testing.TB, target, mode string) string {
	need(t, "pgbouncer", "--version")
	address, err := localpg.FreeAddress()
	require.NoError(t, err)
	host, port, _ := net.SplitHostPort(target)
	_, listenPort, _ := net.SplitHostPort(address)
	settings, users := filepath.Join(s.server.Dir, listenPort+".ini"), filepath.Join(s.server.Dir, listenPort+".users")
	require.NoError(t, os.WriteFile(users, fmt.Appendf(nil, "\"app\" %[1]q\n\"service\" %[1]q\n", s.server.Password), 0o644))
	// Taking turns gives each transaction another server session.
	require.NoError(t, os.WriteFile(settings, fmt.Appendf(nil, `[databases]
* = host=%s port=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = %s
pool_mode = %s
min_pool_size = 3
server_round_robin = 1
`, host, port, listenPort, users, mode), 0o644))
	pooler := exec.Command("pgbouncer", settings)
	if os.Geteuid() == 0 {
		pooler.Args = append(pooler.Args, "--user=nobody")
	}
	require.NoError(t, pooler.Start())
	t.Cleanup(func() { _, _ = pooler.Process.Kill(), pooler.Wait() })
	eventually(t, "PgBouncer listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return address
}

func TestClientPgBouncer(t *testing.T) {
	modes := []pgx.QueryExecMode{pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol, pgx.QueryExecModeExec}
	t.Run("in front", func(t *testing.T) {
		db := walSite(t).newDatabase(t)
		usePgx(t, db.site.url("app", db.site.startPgBouncer(t, db.site.listen, "transaction"), db.name), modes...)
	})
	t.Run("behind", func(t *testing.T) {
		site := bareSite(t, "wal_level=logical", "fsync=off")
		pooler := site.startPgBouncer(t, site.server.Address, "transaction")
		refusal, err := exec.Command(binary, "serve", "--upstream", site.url("service", pooler, "postgres"),
			"--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--data-dir", t.TempDir()).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(refusal), "name a pooler with --pooler")

		require.NoError(t, site.addNode("--pooler", "postgres://"+pooler))
		db := site.newDatabase(t)
		usePgx(t, site.url("app", site.listen, db.name), modes...)
		require.NotEqual(t, db.value("SELECT pg_backend_pid()"), db.value("SELECT pg_backend_pid()"))
	})
}
