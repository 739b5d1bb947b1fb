package integration

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

func TestPendingRowsGoOnlyToThoseWhoMayReadTheTable(t *testing.T) {
	db := newSales(t, walSite(t))
	guest := db.proxied(t, "guest")
	for _, read := range []string{
		"TABLE totals", "SELECT * FROM freshet.pending(NULL::totals)", "SELECT * FROM freshet.live(NULL::totals)",
		"TABLE freshet_private.s1_buffer", `TABLE "stream table"."public.totals"`,
		"DROP STREAM TABLE totals", "ALTER STREAM TABLE totals SUSPEND", "REFRESH STREAM TABLE totals",
	} {
		guest.fails(read, "42501")
	}
	for _, read := range db.rows(`SELECT 'TABLE ' || oid::regclass FROM pg_class WHERE relname ~ '^t1_b\d+_state_\d+$'
		UNION ALL SELECT format('SELECT freshet_internal.%s(%s)', proname, trim(repeat('NULL,', pronargs), ','))
		FROM pg_proc WHERE proname ~ '^t1_b\d+_(changes|delta)$'`) {
		guest.fails(read, "42501")
	}
	guest.expect("SELECT name FROM freshet.stream_tables UNION ALL SELECT name FROM freshet.refresh_history")
	db.fails("TABLE freshet_private.s1_buffer", "42501")

	db.exec("GRANT SELECT (shop) ON totals TO guest")
	guest.fails("SELECT * FROM freshet.pending(NULL::totals)", "42501")
	db.exec("GRANT SELECT ON totals TO guest")
	guest.expect("TABLE totals", currentTotals...)
	db.exec("ALTER TABLE totals ENABLE ROW LEVEL SECURITY")
	guest.expect("TABLE totals")
}

func TestTheQueryRunsAsTheOwner(t *testing.T) {
	eachCapture(t, func(t *testing.T, db *database) {
		db.exec(salesTable + "; GRANT CREATE ON SCHEMA public TO guest; GRANT SELECT ON sales TO guest")
		guest := db.proxied(t, "guest")
		guest.exec("CREATE FUNCTION who(int) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN current_user; END'")
		const create = "CREATE STREAM TABLE runner" + differential + "SELECT DISTINCT who(amount) FROM sales"
		guest.fails(create, "42501")
		db.exec("GRANT TRIGGER ON sales TO guest")
		guest.exec(create + "; GRANT SELECT ON runner TO app")
		db.exec("INSERT INTO sales VALUES ('c', 7)")
		db.expect("TABLE runner", "guest")
		db.await("SELECT pending_changes FROM freshet.stream_tables", "0")
		db.direct(t, "app").expect("TABLE runner", "guest")

		db.exec("REVOKE SELECT ON sales FROM guest")
		guest.fails("SET freshet.on_fallback = 'recompute'; TABLE runner", "42501")
		guest.await("SELECT status FROM freshet.stream_tables", "error")
		db.exec("GRANT SELECT ON sales TO guest; ALTER TABLE sales ENABLE ROW LEVEL SECURITY")
		guest.expect("SET freshet.on_fallback = 'recompute'; TABLE runner")
		db.exec("ALTER TABLE sales DISABLE ROW LEVEL SECURITY")
		guest.await("SELECT status FROM freshet.stream_tables", "active")

		db.proxied(t, "service").exec("ALTER STREAM TABLE runner OWNER TO app")
		db.expect("TABLE runner", "app")
	})
}

func TestAUsersCodeNeverRunsAsTheServiceRole(t *testing.T) {
	db := walSite(t).newDatabase(t)
	db.exec(`CREATE FUNCTION as_app() RETURNS boolean IMMUTABLE LANGUAGE plpgsql
			AS $$ BEGIN ASSERT current_user = 'app', 'ran as ' || current_user; RETURN true; END $$;
		CREATE DOMAIN checked AS int CHECK (public.as_app());
		CREATE TYPE mood AS ENUM ('fine');
		CREATE FUNCTION spell(mood) RETURNS text IMMUTABLE LANGUAGE sql AS $$ SELECT 'fine' WHERE public.as_app() $$;
		CREATE CAST (mood AS text) WITH FUNCTION spell;
		CREATE TABLE plain (n checked, mood mood); CREATE TABLE nested (ns checked[])`)
	db.fails("CREATE STREAM TABLE refused AS SELECT * FROM nested WHERE ns <> '{1}'", "0A000")
	const query = "SELECT n, ns FROM plain, nested WHERE mood::text = 'fine' AND as_app()"
	db.exec("CREATE STREAM TABLE both_kinds" + differential + query)
	db.exec("INSERT INTO plain VALUES (1, 'fine'); INSERT INTO nested VALUES ('{2}')")
	db.expect("TABLE both_kinds", "1|{2}")
	db.direct(t, "app").await("TABLE both_kinds", "1|{2}")
}

func TestEachTenantReadsExactlyItsOwnRows(t *testing.T) {
	eachCapture(t, func(t *testing.T, db *database) {
		db.exec(salesTable)
		db.stream("totals", salesQuery)
		db.exec("GRANT SELECT ON totals TO guest; CREATE VIEW seen WITH (security_invoker) AS TABLE totals; GRANT SELECT ON seen TO guest")
		guest := db.proxied(t, "guest")
		prepared := func() (count int) {
			require.NoError(t, guest.conn.QueryRow(context.Background(), "SELECT count(*) FROM totals").Scan(&count))
			return count
		}
		require.Equal(t, 2, prepared())

		db.exec(`CREATE TABLE members AS VALUES ('guest', 'a'), ('guest', 'c'), ('app', 'b'); GRANT SELECT ON members TO guest;
			CREATE FUNCTION shops() RETURNS SETOF text STABLE LANGUAGE plpgsql AS 'BEGIN RETURN QUERY SELECT column2 FROM members WHERE column1 = current_user; END';
			ALTER TABLE totals ENABLE ROW LEVEL SECURITY;
			CREATE POLICY member ON totals USING (EXISTS (SELECT FROM shops() s WHERE s = totals.shop));
			CREATE POLICY visitor ON totals FOR SELECT TO guest USING (shop = current_setting('app.shop', true));
			CREATE POLICY others ON totals TO service USING (true);
			CREATE POLICY writes ON totals FOR UPDATE USING (true);
			CREATE POLICY small ON totals AS RESTRICTIVE USING (total < 100);
			INSERT INTO sales VALUES ('a', 10), ('b', 4242), ('c', 7), ('d', 1)`)
		for _, read := range []string{"TABLE totals", "TABLE seen", "SELECT * FROM freshet.live(NULL::totals)"} {
			guest.expect(read, "a|13", "c|7")
		}
		guest.expect("SELECT count(hide), count(add) FROM freshet.pending(NULL::totals)", "1|2")
		guest.expect("SET LOCAL app.shop = 'd'; TABLE totals", "a|13", "c|7", "d|1")
		guest.expect("SET LOCAL freshet.max_wait = 0; SET LOCAL freshet.on_fallback = 'recompute'; TABLE totals", "a|13", "c|7")
		db.agrees("totals", salesQuery)

		db.exec("INSERT INTO sales VALUES ('a', 100)") // the stored row passes the policy, and the current one does not
		require.Equal(t, 1, prepared())
		db.exec("REFRESH STREAM TABLE totals; DROP POLICY member ON totals")
		db.exec("INSERT INTO sales VALUES ('c', 1)")
		guest.expect("TABLE totals")

		guest.fails("SELECT * FROM freshet_private.pending(NULL::totals, 'totals', false, true, NULL)", "42501")
		guest.notices = nil
		guest.exec("SET LOCAL client_min_messages = log; SET LOCAL debug_print_plan = on; TABLE totals")
		for _, plan := range guest.notices {
			require.NotRegexp(t, `(?s):consttype \d{5}\s[^}]*:constisnull false`, plan, "a printed plan holds rows")
		}

		db.exec("ALTER TABLE totals FORCE ROW LEVEL SECURITY")
		require.Contains(t, guest.fails("TABLE totals", "0A000").Hint, "NO FORCE")
		db.fails("REFRESH STREAM TABLE totals FULL", "0A000")
	})
}

func TestErrorsThatQuoteASourceGoOnlyToTheOwner(t *testing.T) {
	db := walSite(t).newDatabase(t)
	db.exec("CREATE TABLE codes AS SELECT '1' AS code")
	db.exec("CREATE STREAM TABLE total" + differential + "SELECT sum(code::int) FROM codes; GRANT SELECT ON total TO guest")
	db.exec("INSERT INTO codes VALUES ('a row value')")
	db.await("SELECT last_error ~ 'a row value' FROM freshet.stream_tables", "t")

	guest := db.proxied(t, "guest")
	require.NotContains(t, guest.fails("TABLE total", "55000").Message, "a row value")
	guest.expect("SELECT status, s::text ~ 'a row value' FROM freshet.stream_tables s", "error|f")
	guest.expect("SELECT bool_or(h::text ~ 'a row value') FROM freshet.refresh_history h", "f")

	_, err := pgx.Connect(context.Background(), "postgres://app:a-wrong-password@"+db.site.listen+"/"+db.name)
	require.Error(t, err)
	db.site.awaitLog(t, "22P02")
	for _, secret := range []string{"a row value", "a-wrong-password", db.site.server.Password} {
		require.NotContains(t, db.site.wholeLog(), secret)
	}
	for _, upstream := range []string{"postgres://service:s3cret@127.0.0.1:port/db", "host=127.0.0.1 password=s3cret sslmode=odd", db.site.url("s", db.site.server.Address, "db") + "?password=s3cret"} {
		output, err := exec.Command(binary, "serve", "--upstream", upstream, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--data-dir", t.TempDir()).CombinedOutput()
		require.Error(t, err)
		require.NotContains(t, string(output), "s3cret")
	}
}

func TestARevokeReachesATableBuiltOnAnother(t *testing.T) {
	db := newSales(t, walSite(t))
	db.exec("GRANT CREATE ON SCHEMA public TO guest; GRANT SELECT, TRIGGER ON sales, totals TO guest")
	guest := db.proxied(t, "guest")
	guest.stream("mine", "TABLE totals")
	guest.expect("TABLE mine", currentTotals...)
	db.exec("REVOKE ALL ON sales, totals FROM guest")
	for _, read := range []string{"TABLE mine", `TABLE "stream table"."public.totals"`, `TABLE "stream table"."public.mine"`} {
		guest.fails("SET freshet.on_fallback = 'recompute'; "+read, "42501")
	}
}

func TestAnOwnersCodeCannotWaitForTheCommit(t *testing.T) {
	db := triggerSite(t).newDatabase(t)
	db.exec(salesTable)
	db.exec("CREATE STREAM TABLE totals" + differential + salesQuery)
	db.exec(`CREATE TABLE runs (what text, who text); CREATE TABLE relay (n int); GRANT ALL ON runs, relay TO PUBLIC;
		CREATE FUNCTION note(what text) RETURNS text LANGUAGE sql AS 'INSERT INTO public.runs VALUES (what, current_user) RETURNING who';
		CREATE FUNCTION again() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			PERFORM public.note('trigger');
			SET CONSTRAINTS ALL DEFERRED;
			INSERT INTO public.relay SELECT new.n + 1 WHERE new.n < 3;
			RETURN NULL;
		END $$;
		CREATE CONSTRAINT TRIGGER again AFTER INSERT ON relay INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION again();
		CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO public.relay VALUES (1);
			EXECUTE format('DECLARE %I CURSOR WITH HOLD FOR SELECT public.note(''cursor'')', random());
			INSERT INTO public.runs SELECT 'a statement that it could replace', name FROM pg_prepared_statements;
			RETURN NULL;
		END $$;
		CREATE TRIGGER linger AFTER INSERT ON totals EXECUTE FUNCTION linger()`)
	db.exec("INSERT INTO sales VALUES ('b', 1)")
	db.await("SELECT count(*) >= 3 FROM runs", "t")
	db.exec("ALTER STREAM TABLE totals SUSPEND")
	admin := db.direct(t, "postgres")
	admin.exec("INSERT INTO sales VALUES ('b', 1); SELECT freshet.refresh_stream_table('totals')")
	db.expect("SELECT what, who, count(*) FROM runs GROUP BY 1, 2", "trigger|app|6")
}

func TestNamesAndOptionValuesStayData(t *testing.T) {
	const odd = `'"; SELECT 1/0 --$_$ $$ $body$ %s %I \ é`
	name := func(prefix string) string { return pgx.Identifier{prefix + odd}.Sanitize() }
	eachCapture(t, func(_ *testing.T, db *database) {
		db.exec(fmt.Sprintf("CREATE SCHEMA %[1]s; SET search_path = %[1]s; CREATE TYPE %[2]s AS ENUM ('a'); CREATE TABLE %[3]s (%[4]s %[2]s, n int)",
			name("s"), name("e"), name("t"), name("c")))
		query := fmt.Sprintf("SELECT %s, '%s' AS %s, max(n) FROM %s GROUP BY 1", name("c"), strings.ReplaceAll(odd, "'", "''"), name("a"), name("t"))
		db.stream(name("r"), query)
		db.exec(fmt.Sprintf("INSERT INTO %s VALUES ('a', 1); GRANT USAGE ON SCHEMA %s TO guest; GRANT SELECT ON %[3]s TO guest;"+
			"ALTER TABLE %[3]s ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON %[3]s USING (%[4]s = 'a')", name("t"), name("s"), name("r"), name("c")))
		require.Equal(db.t, db.rows(query), db.proxied(db.t, "guest").rows("TABLE "+name("s")+"."+name("r")))
		db.exec("ALTER STREAM TABLE " + name("r") + " RENAME TO " + name("q"))
		db.exec("DELETE FROM " + name("t") + "; INSERT INTO " + name("t") + " VALUES ('a', 2)")
		db.agrees(name("q"), query)
		db.exec("REFRESH STREAM TABLE " + name("q") + " FULL")
		db.fails("ALTER STREAM TABLE "+name("q")+" SET (schedule = $x$"+odd+"$x$)", "22023")
		db.fails("ALTER STREAM TABLE "+name("q")+" SET ("+name("o")+" = 1)", "22023")
		db.exec("DROP STREAM TABLE " + name("q"))
	})
}

func TestWithoutREPLICATIONTriggersCapture(t *testing.T) {
	site := bareSite(t, "wal_level=logical", "fsync=off")
	connect(t, site.server.URL(site.server.Address, "postgres")).exec("ALTER ROLE service NOREPLICATION")
	require.NoError(t, site.addNode())
	db := newSales(t, site)
	db.expect("TABLE totals", currentTotals...)
	db.expect("SELECT (SELECT count(*) FROM pg_replication_slots), count(*) FROM pg_trigger WHERE tgrelid = 'sales'::regclass", "0|4")
}

func TestCodeInAnotherRolesSessionHasOnlyItsOwnersRights(t *testing.T) {
	db := newSales(t, triggerSite(t))
	db.exec("GRANT CREATE ON SCHEMA public TO guest")
	guest := db.proxied(t, "guest")
	guest.exec(`CREATE FUNCTION try(statement text) RETURNS void SECURITY DEFINER LANGUAGE plpgsql AS 'BEGIN EXECUTE statement; END'`)
	for _, role := range []string{"app", "service"} {
		for _, call := range []string{
			"freshet.drop_stream_table('totals')", "freshet.refresh_stream_table('totals')", "freshet.alter_stream_table('totals', status => 'suspended')",
			"freshet.add_alert('spy', 'totals', 'true')", "freshet.create_sequence_pipeline('spy', 'sales', 'TABLE sales')",
		} {
			db.direct(t, role).fails("SELECT try($$SELECT "+call+"$$)", "42501")
		}
	}
}
