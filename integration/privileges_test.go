package integration

import "testing"

func TestPendingRowsGoOnlyToThoseWhoMayReadTheTable(t *testing.T) {
	db := newSales(t, walSite(t))
	guest := db.proxied(t, "guest")
	for _, read := range []string{
		"TABLE totals", "SELECT * FROM freshet.pending(NULL::totals)", "SELECT * FROM freshet.live(NULL::totals)",
		"TABLE freshet_private.s1_buffer", "TABLE freshet_internal.t1_query",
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
	guest.fails("TABLE totals", "0A000")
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
