package integration

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"
)

func TestPostgresJudgesThePassword(t *testing.T) {
	db := walSite(t).newDatabase(t)
	_, err := pgx.Connect(context.Background(), "postgres://app:wrong@"+db.site.listen+"/"+db.name)
	require.ErrorContains(t, err, "28P01")
	db.expect("SELECT session_user", "app")
}

func TestOtherStatementsPassUntouched(t *testing.T) {
	db := newSales(t, walSite(t))
	const sql = "SELECT  current_query() /* FROM totals */, $$ FROM totals $$ AS totals"
	db.expect(sql, sql+"| FROM totals ")
	large := strings.Repeat("x", 3<<20)
	var echoed string
	require.NoError(t, db.conn.QueryRow(context.Background(), "SELECT $1::text || '"+large+"' FROM totals LIMIT 1", large).Scan(&echoed))
	require.Len(t, echoed, 2*len(large))

	db.exec("LISTEN news")
	db.direct(t, "app").exec("NOTIFY news, 'hello'")
	notification, err := db.conn.WaitForNotification(context.Background())
	require.NoError(t, err)
	require.Equal(t, "hello", notification.Payload)

	replication := connect(t, db.site.url("service", db.site.listen, db.name)+"?replication=database")
	require.Contains(t, replication.value("IDENTIFY_SYSTEM"), db.name)
}

func TestCopyFromReachesTheStreamTable(t *testing.T) {
	db, ctx := newSales(t, walSite(t)), context.Background()
	_, err := db.conn.CopyFrom(ctx, pgx.Identifier{"sales"}, []string{"shop", "amount"}, pgx.CopyFromSlice(50000, func(int) ([]any, error) { return []any{"d", 1}, nil }))
	require.NoError(t, err)
	_, err = db.conn.PgConn().CopyFrom(ctx, strings.NewReader("d\t1\n"), "SELECT FROM totals; COPY sales FROM STDIN")
	require.NoError(t, err)
	_, err = db.conn.PgConn().CopyFrom(ctx, strings.NewReader("d\tbad\n"), "COPY sales FROM STDIN")
	require.ErrorContains(t, err, "22P02")
	db.expect("SELECT total FROM totals WHERE shop = 'd'", "50001")
}

func TestCancelStopsAQueryAndALoad(t *testing.T) {
	db := walSite(t).newDatabase(t)
	db.exec(salesTable + "; CREATE FUNCTION slow(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); RETURN 1; END'")
	watcher := db.direct(t, "service")
	const sleepers = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep' AND query !~ 'await_load|create_table'"
	db.client = connect(t, db.site.url("app", db.site.listen, db.name)+"?max_protocol_version=latest") // long cancel keys, from 18 on
	for _, sql := range []string{"SELECT pg_sleep(600)", "CREATE STREAM TABLE stuck AS SELECT slow(amount) FROM sales"} {
		ended := make(chan error)
		go func() { ended <- db.try(sql) }()
		watcher.await(sleepers, "1")
		require.NoError(t, db.conn.PgConn().CancelRequest(context.Background()))
		require.ErrorContains(t, <-ended, "57014")
		watcher.await(sleepers, "0")
	}
	db.expect("SHOW STREAM TABLES")
}

func TestAQueryAfterAParseWithoutSyncCommits(t *testing.T) {
	db := newSales(t, walSite(t))
	replies := exchange(t, db.conn.PgConn(), []pgproto3.FrontendMessage{
		&pgproto3.Parse{Name: "read", Query: "TABLE totals"}, &pgproto3.Flush{}, &pgproto3.Query{String: "DELETE FROM sales"},
	})
	require.Equal(t, describeReply(&pgproto3.ReadyForQuery{TxStatus: 'I'}), replies[len(replies)-1])
	db.direct(t, "app").expect("TABLE sales")
}

func TestCopyInTheExtendedProtocolIgnoresSync(t *testing.T) {
	db := newSales(t, walSite(t))
	for _, table := range []string{"sales", "totals"} { // the second is refused by a trigger, before any data is read
		frontend := db.conn.PgConn().Frontend()
		for _, message := range []pgproto3.FrontendMessage{&pgproto3.Parse{Query: "COPY " + table + " FROM STDIN"}, &pgproto3.Bind{}, &pgproto3.Execute{}, &pgproto3.Sync{}} {
			frontend.Send(message)
		}
		replies := exchange(t, db.conn.PgConn(), []pgproto3.FrontendMessage{&pgproto3.CopyData{Data: []byte("d\t1\n")}, &pgproto3.CopyDone{}, &pgproto3.Sync{}})
		require.Equal(t, describeReply(&pgproto3.ReadyForQuery{TxStatus: 'I'}), replies[len(replies)-1])
		db.expect("SELECT total FROM totals WHERE shop = 'd'", "1")
	}
}
