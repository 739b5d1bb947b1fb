package integration

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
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

// TestPipelinesGetTheRepliesOfPostgres sends random pipelines to Postgres, where the names are views of the
// same query, and through the proxy, where they are stream tables.
func TestPipelinesGetTheRepliesOfPostgres(t *testing.T) {
	db := newSales(t, triggerSite(t))
	db.exec("CREATE SCHEMA plain; CREATE VIEW plain.totals AS " + salesQuery + "; CREATE TABLE sink (n int)")
	direct := db.direct(t, "app")
	direct.exec("SET search_path = plain, public")
	seed := uint64(time.Now().UnixNano())
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	for range 400 {
		messages := randomPipeline(random)
		require.Equal(t, exchange(t, direct.conn.PgConn(), messages), exchange(t, db.conn.PgConn(), messages), "%s", describeAll(messages))
	}
}

func randomPipeline(random *rand.Rand) []pgproto3.FrontendMessage {
	one := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	statement := func() string {
		return one("SELECT * FROM totals ORDER BY 1", "SELECT max(total) FROM totals", "SELECT nope FROM totals", "SELECT 1 / (total - 5) FROM totals ORDER BY 1",
			"SELECT 1", "SELECT 1 / 0", "BEGIN", "COMMIT", "ROLLBACK", "ROLLBACK", "")
	}
	var messages []pgproto3.FrontendMessage
	for range 1 + random.IntN(3) {
		switch random.IntN(6) {
		case 0:
			messages = append(messages, &pgproto3.Query{String: statement() + one("", "; "+statement(), "; "+statement()+"; "+statement())})
			continue
		case 1:
			messages = append(messages, &pgproto3.Parse{Query: "COPY sink FROM STDIN"}, &pgproto3.Bind{}, &pgproto3.Execute{},
				&pgproto3.CopyData{Data: []byte(one("1\n", "bad\n"))}, &pgproto3.CopyDone{}, &pgproto3.Sync{})
			continue
		}
		for range 1 + random.IntN(3) {
			// A Query ends the unnamed statement, so each use of it starts with a Parse.
			name, portal := one("", "", "a", "b"), one("", "p")
			if name == "" || random.IntN(3) == 0 {
				messages = append(messages, &pgproto3.Close{ObjectType: 'S', Name: one(name, "b")}, &pgproto3.Parse{Name: name, Query: statement()})
			}
			messages = append(messages, &pgproto3.Bind{PreparedStatement: name, DestinationPortal: portal}, &pgproto3.Describe{ObjectType: 'P', Name: portal},
				&pgproto3.Execute{Portal: portal, MaxRows: uint32(random.IntN(3))}, &pgproto3.Flush{}, &pgproto3.Close{ObjectType: 'P', Name: portal})
		}
		messages = append(messages, &pgproto3.Sync{})
	}
	return messages
}

func describeAll(messages []pgproto3.FrontendMessage) (text string) {
	for _, message := range messages {
		text += fmt.Sprintf("%T%+[1]v\n", message)
	}
	return text
}

func exchange(t *testing.T, conn *pgconn.PgConn, messages []pgproto3.FrontendMessage) (replies []string) {
	readies := 0
	for _, message := range messages {
		switch conn.Frontend().Send(message); message.(type) {
		case *pgproto3.Sync, *pgproto3.Query:
			readies++
		}
	}
	require.NoError(t, conn.Frontend().Flush())
	require.NoError(t, conn.Conn().SetDeadline(time.Now().Add(patience)))
	for readies > 0 {
		reply, err := conn.Frontend().Receive()
		require.NoError(t, err, "%s%v", describeAll(messages), replies)
		switch reply := reply.(type) {
		case *pgproto3.ErrorResponse:
			replies = append(replies, fmt.Sprint("error ", reply.Code, reply.Position))
		case *pgproto3.NoticeResponse: // about transaction blocks, of which a rewritten script has one more
		case *pgproto3.RowDescription:
			replies = append(replies, fmt.Sprint("columns ", len(reply.Fields), string(reply.Fields[0].Name), reply.Fields[0].DataTypeOID))
		case *pgproto3.ReadyForQuery:
			readies--
			replies = append(replies, "ready "+string(reply.TxStatus))
		default:
			replies = append(replies, fmt.Sprintf("%T%+[1]v", reply))
		}
	}
	return replies
}

func TestCopyInTheExtendedProtocolIgnoresSync(t *testing.T) {
	db := newSales(t, walSite(t))
	for _, table := range []string{"sales", "totals"} { // the second is refused by a trigger, before any data is read
		frontend := db.conn.PgConn().Frontend()
		for _, message := range []pgproto3.FrontendMessage{&pgproto3.Parse{Query: "COPY " + table + " FROM STDIN"}, &pgproto3.Bind{}, &pgproto3.Execute{}, &pgproto3.Sync{}} {
			frontend.Send(message)
		}
		replies := exchange(t, db.conn.PgConn(), []pgproto3.FrontendMessage{&pgproto3.CopyData{Data: []byte("d\t1\n")}, &pgproto3.CopyDone{}, &pgproto3.Sync{}})
		require.Equal(t, "ready I", replies[len(replies)-1])
		db.expect("SELECT total FROM totals WHERE shop = 'd'", "1")
	}
}
