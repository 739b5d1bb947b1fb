package integration

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestACommitThatIsStreamedBeforeItIsVisibleCountsOnlyOnceItIs(t *testing.T) {
	t.Parallel()
	site := ownSite(t, "wal_level=logical", "fsync=off", "synchronous_standby_names=absent", "synchronous_commit=local")
	db := site.newDatabase(t)
	db.exec(salesTable)
	db.exec("CREATE STREAM TABLE totals" + differential + salesQuery)
	service, writer := db.direct(t, "service"), db.direct(t, "app")
	committing := writer.conn.PgConn().Exec(context.Background(), "SET synchronous_commit = on; INSERT INTO sales VALUES ('late', 1)")
	service.await("SELECT count(*) FROM freshet_private.s1_buffer WHERE a1 = 'late'", "1")

	db.exec("INSERT INTO sales VALUES ('a', 1)")
	db.expect("TABLE totals", "a|4", "b|5")
	service.await("SELECT string_agg(a1, ' ') FROM freshet_private.s1_buffer", "late") // refreshed and trimmed past it
	db.stream("later", salesQuery)

	require.NoError(t, writer.conn.PgConn().CancelRequest(context.Background())) // ends the wait, not the commit
	require.NoError(t, committing.Close())
	db.expect("TABLE totals", "a|4", "b|5", "late|1")
	db.expect("TABLE later", "a|4", "b|5", "late|1")
}

func TestTheDatabasesSettingsDoNotReachCapturedValues(t *testing.T) {
	t.Parallel()
	db := walSite(t).newDatabase(t)
	for _, setting := range []string{
		"datestyle = 'SQL, DMY'", "intervalstyle = sql_standard", "timezone = 'Asia/Kolkata'", "extra_float_digits = -10", "bytea_output = escape",
		"client_encoding = LATIN1", "array_nulls = off", "xmloption = document", "statement_timeout = '1ms'", "default_transaction_read_only = on",
	} {
		db.exec("ALTER DATABASE " + db.name + " SET " + setting)
	}
	db.exec("CREATE TABLE things (d date, i interval, at timestamptz, f float8, b bytea, s text, a text[])")
	db.stream("copied", "TABLE things")
	db.exec(`INSERT INTO things VALUES ('2026-02-03', '-1 day +2 hours', '2026-02-03 04:05+00', pi(), '\x00ff5c', '漢字', ARRAY[NULL, 'NULL'])`)
	db.agrees("copied", "TABLE things")
	db.exec("ALTER DATABASE " + db.name + " RESET ALL")
}

func TestAnotherToolsPublicationOfAllTablesBreaksNothing(t *testing.T) {
	t.Parallel()
	eachCapture(t, func(t *testing.T, db *database) {
		db.direct(t, "postgres").exec("CREATE PUBLICATION everything FOR ALL TABLES")
		db.exec(salesTable + "; ALTER TABLE sales REPLICA IDENTITY FULL")
		db.exec("CREATE STREAM TABLE totals" + differential + salesQuery)
		db.exec("UPDATE sales SET amount = amount + 1")
		db.direct(t, "app").await(oracle("totals", salesQuery), "0")
		db.expect(`SELECT c.oid::regclass FROM pg_publication_tables t JOIN pg_namespace n ON nspname = schemaname
			JOIN pg_class c ON (relnamespace, relname) = (n.oid, tablename)
			WHERE relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)`)
	})
}

func TestCaptureAnswersKeepalivesDuringLongWork(t *testing.T) {
	t.Parallel()
	site := ownSite(t, "wal_level=logical", "fsync=off", "wal_sender_timeout=2s")
	db := newSales(t, site)
	db.expect("TABLE totals", currentTotals...)
	service := db.direct(t, "service")
	const sender = "SELECT active_pid FROM pg_replication_slots"
	before := service.value(sender)
	service.exec("BEGIN; LOCK freshet_private.s1_buffer IN SHARE MODE")
	db.exec("INSERT INTO sales VALUES ('a', 1)")
	service.exec("SELECT pg_sleep(4); COMMIT")
	db.agrees("totals", salesQuery)
	service.expect(sender, before)
}
