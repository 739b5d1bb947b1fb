package integration

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// freshet runs a command, and returns what it printed and whether it succeeded.
func freshet(input string, args ...string) (string, bool) {
	command := exec.Command(binary, args...)
	command.Stdin = strings.NewReader(input)
	printed, err := command.CombinedOutput()
	return string(printed), err == nil
}

func TestTheCommandLineExplainsItself(t *testing.T) {
	for _, command := range []string{"", "serve", "doctor", "status", "uninstall"} {
		require.Contains(t, output(t, exec.Command(binary, append(strings.Fields(command), "--help")...)), "Example", command)
	}
	require.Regexp(t, `^freshet \S+\n$`, output(t, exec.Command(binary, "--version")))
	printed, ok := freshet("", "serve", "--upstrem", "x")
	require.False(t, ok)
	require.Contains(t, printed, `did you mean "--upstream"`)

	db := triggerSite(t).newDatabase(t)
	for options, meant := range map[string]string{"shedule = '1s'": `"schedule"`, "materialised_only = true": `"materialized_only"`, "refresh_mode = 'diferential'": "'differential'"} {
		require.Contains(t, db.fails("CREATE STREAM TABLE t WITH ("+options+") AS SELECT 1", "22023").Hint, "Did you mean "+meant)
	}
}

func TestDoctorPrintsFixesThatWork(t *testing.T) {
	t.Parallel()
	site := bareSite(t, "wal_level=logical", "fsync=off")
	admin := connect(t, site.server.URL(site.server.Address, "postgres"))
	admin.exec(`REVOKE CREATE ON DATABASE postgres FROM service; ALTER ROLE service NOREPLICATION; REVOKE app FROM service;
		GRANT CREATE ON SCHEMA public TO app; SET ROLE app; ` + salesTable + "; INSERT INTO sales SELECT n, n FROM generate_series(1, 5000) n; ANALYZE sales; RESET ROLE")
	doctor := func(healthy bool, findings ...string) {
		t.Helper()
		printed, ok := freshet("", "doctor", "--upstream", site.url("service", site.server.Address, "postgres"))
		require.Equal(t, healthy, ok, printed)
		var found []string
		for _, line := range regexp.MustCompile(`(?m)^(?:error|warning) +(.*?):.*\n(?: +(.*))?`).FindAllStringSubmatch(printed, -1) {
			found = append(found, line[1])
			for statement := range strings.SplitSeq(line[2], ";") {
				admin.exec(statement)
			}
		}
		require.Equal(t, findings, found, printed)
	}
	doctor(false, "database", "replication", "grants")
	doctor(true, "retained WAL")
	require.NoError(t, site.addNode())
	connect(t, site.url("app", site.listen, "postgres")).stream("highest", "SELECT shop, max(amount) FROM sales GROUP BY 1")
	doctor(true, "indexes")
	doctor(true)
	require.NoError(t, site.stopNode(syscall.SIGTERM))
	admin.await("SELECT active FROM pg_replication_slots", "f")
	doctor(true, "retained WAL", "leader")
}

func TestUninstallLeavesPlainTables(t *testing.T) {
	t.Parallel()
	site := ownSite(t, "wal_level=logical", "fsync=off")
	db := newSales(t, site)
	newReadings(db)
	db.exec("SELECT freshet.set_capture('readings', 'trigger')")
	db.stream("daily", dailyQuery)
	db.exec("CREATE VIEW above WITH (security_barrier) AS TABLE totals; CREATE VIEW watcher AS TABLE freshet.nodes; REFRESH STREAM TABLE totals;" + publish +
		"; SELECT freshet.add_alert('a', 'totals', 'true'), freshet.create_time_interval_pipeline('p', '1 day', 'SELECT')")
	uninstall := func(answer string, flags ...string) (string, bool) {
		return freshet(answer, append([]string{"uninstall", "--upstream", site.url("service", site.server.Address, "postgres")}, flags...)...)
	}
	refused := func(why, answer string, flags ...string) {
		printed, ok := uninstall(answer, flags...)
		require.False(t, ok)
		require.Contains(t, printed, why)
	}
	refused("nothing was removed", "")
	refused("stop every node", "", "--yes")
	require.NoError(t, site.stopNode(syscall.SIGTERM))
	refused("view public.watcher", "Y\r\n")

	direct := db.direct(t, "app")
	direct.exec("DROP VIEW watcher")
	printed, ok := uninstall("", "--yes")
	require.True(t, ok, printed)
	direct.expect(`SELECT nspname FROM pg_namespace WHERE nspname ~ 'freshet|stream' UNION ALL SELECT slot_name FROM pg_replication_slots
		UNION ALL SELECT pubname FROM pg_publication UNION ALL SELECT tgname FROM pg_trigger
		UNION ALL SELECT relname FROM pg_class WHERE relname ~ 'freshet' OR relreplident = 'f'`)
	direct.expect("TABLE above", currentTotals...)
	direct.expect("SELECT reloptions FROM pg_class WHERE relname = 'above'", "{security_barrier=true}")
	direct.exec("UPDATE totals SET total = 0; UPDATE sales SET amount = 0; UPDATE readings SET value = 0")
	printed, _ = uninstall("")
	require.Contains(t, printed, "not installed")
}

const markup = `<script>document.title='x'</script>`

// watchedSite has a stream table that is named like markup, one with changes pending, and one that fails on a secret.
func watchedSite(t *testing.T) (*site, *database) {
	site := ownSite(t, "wal_level=logical", "fsync=off")
	db := newSales(t, site)
	db.stream(`"`+markup+`"`, "SELECT shop, '</pre>"+strings.ReplaceAll(markup, "'", "''")+"' AS note FROM totals")
	db.exec("CREATE TABLE codes (code text); CREATE STREAM TABLE failing AS SELECT code::int FROM codes")
	db.exec("INSERT INTO codes VALUES ('a secret')")
	db.await("SELECT status FROM freshet.stream_tables WHERE name = 'failing'", "error")
	return site, db
}

func TestMetricsAndStatus(t *testing.T) {
	t.Parallel()
	site, db := watchedSite(t)
	db.exec("INSERT INTO sales VALUES ('a', 1)")
	db.exec("TABLE totals")
	db.notices = nil
	db.exec("SET LOCAL freshet.on_fallback = 'recompute'; UPDATE sales SET amount = amount; TABLE totals")
	require.Empty(t, db.notices)

	metrics := strings.ReplaceAll(site.get(t, "/metrics"), `database="`+db.name+`"`, "db")
	for _, sample := range []string{
		`pending_changes{db,stream_table="public.totals"} 3`, `fallbacks_total{db,reason="own_write",stream_table="public.totals"} 1`, "raft_leader 1",
		"client_connections 1", "database_up{db} 1", "capture_lag_bytes{db} ", "retained_wal_bytes{db} ", "fence_wait_seconds_count{db} ",
		`staleness_seconds{db,stream_table="public.totals"} `, `last_refresh_duration_seconds{db,stream_table="public.totals"} 0.`,
	} {
		require.Contains(t, metrics, "\nfreshet_"+sample)
	}
	printed := output(t, exec.Command(binary, "status", "--http", site.probes))
	require.Regexp(t, `(?s)1 +leader.*public.totals +active +3 .*error +stream tables: public.failing`, printed)
	var report struct{ Databases []struct{ Name string } }
	encoded := output(t, exec.Command(binary, "status", "--json", "--http", site.probes))
	require.NoError(t, json.Unmarshal([]byte(encoded), &report))
	require.Len(t, report.Databases, 2)
	require.NotContains(t, metrics+printed+encoded+site.get(t, "/"), "a secret")
	for host, want := range map[string]int{"localhost:6480": http.StatusOK, "rebound.example": http.StatusMisdirectedRequest} {
		request, err := http.NewRequest(http.MethodGet, "http://"+site.probes+"/status.json", nil)
		require.NoError(t, err)
		request.Host = host
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, want, response.StatusCode, host)
	}
	db.proxied(t, "guest").expect("SELECT DISTINCT severity FROM freshet.health", "ok")

	need(t, "promtool", "--version")
	output(t, exec.Command("promtool", "check", "rules", "../packaging/alerts.yml"))
	lint := exec.Command("promtool", "check", "metrics")
	lint.Stdin = strings.NewReader(site.get(t, "/metrics"))
	output(t, lint)
}

func TestTheStatusPageInABrowser(t *testing.T) {
	t.Parallel()
	need(t, "chromium", "--version")
	site, _ := watchedSite(t)
	// The browser may resolve no name, so it can reach nothing but the node.
	page := output(t, exec.Command("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir="+t.TempDir(), "--dump-dom", "http://"+site.probes))
	require.Contains(t, page, "<title>Freshet</title>")
	require.NotRegexp(t, `<script|src=|href=|ZgotmplZ`, page)
	require.Contains(t, page, "&lt;/pre&gt;&lt;script&gt;")
	require.Contains(t, page, "SQLSTATE 22P02")
	require.Equal(t, 3, strings.Count(page, "<path "), "sales to totals to the marked-up table, and codes to failing")
}

func TestALongStatementReportsProgressAndCanBeCancelled(t *testing.T) {
	t.Parallel()
	db := triggerSite(t).newDatabase(t)
	db.exec(`CREATE TABLE naps AS SELECT 0.0 AS seconds;
		CREATE FUNCTION nap(numeric) RETURNS numeric IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep($1); RETURN $1; END'`)
	db.stream("rested", "SELECT nap(seconds) FROM naps")
	db.exec("UPDATE naps SET seconds = 600")
	for _, statement := range []string{"CREATE STREAM TABLE slow AS SELECT nap(seconds) FROM naps", "REFRESH STREAM TABLE rested FULL"} {
		psql := db.command(db.site.listen, "app", db.site.server.Program("psql"), "-X", "-c", statement)
		messages, err := os.Create(filepath.Join(t.TempDir(), "messages"))
		require.NoError(t, err)
		psql.Stderr = messages
		require.NoError(t, psql.Start())
		eventually(t, "psql shows progress", func() bool { return regexp.MustCompile(`NOTICE: .* \(\d+ s\)`).MatchString(tail(messages.Name())) })
		require.NoError(t, psql.Process.Signal(syscall.SIGINT))
		require.Error(t, psql.Wait())
		require.Contains(t, tail(messages.Name()), "canceling statement")
		db.expect("SELECT name, status FROM freshet.stream_tables", "rested|active")
	}
	db.direct(t, "postgres").await("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()", "0")
}
