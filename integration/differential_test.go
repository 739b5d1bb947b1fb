package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"
)

var (
	wireSeed   = flag.Uint64("wire-seed", 1, "seed of the random message sequences")
	wireRounds = flag.Int("wire-rounds", 1000, "number of random message sequences")
)

// TestRandomMessagesGetTheRepliesOfPostgres sends the same sequences to Postgres, where the name is a view of the
// same query, and through the proxy, where it is a stream table.
func TestRandomMessagesGetTheRepliesOfPostgres(t *testing.T) {
	db := newSales(t, triggerSite(t))
	direct := db.direct(t, "app")
	db.exec("CREATE SCHEMA plain; CREATE VIEW plain.totals AS " + salesQuery)
	for _, session := range []*client{db.client, direct} {
		session.exec("CREATE TEMP TABLE sink (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
	}
	direct.exec("SET search_path = plain, public")
	t.Log("seed", *wireSeed)
	g := sequences{rand.New(rand.NewPCG(*wireSeed, 0))}
	var sent []pgproto3.FrontendMessage
	for range *wireRounds {
		messages := g.next()
		sent = append(sent[max(0, len(sent)-20):], messages...)
		want := exchange(t, direct.conn.PgConn(), messages)
		require.Equal(t, want, exchange(t, db.conn.PgConn(), messages), "%s", describeAll(sent))
	}
}

type sequences struct{ *rand.Rand }

func (g sequences) one(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g sequences) statement() string {
	return g.one("SELECT * FROM totals ORDER BY 1", "select max(total) /* ; */ from\r\nTOTALS", "SELECT nope FROM totals", "SELECT FROM totals WHERE WHERE",
		"SELECT 1 / (total - 5) FROM (TABLE totals ORDER BY 1 OFFSET 0) t", "COPY (TABLE totals ORDER BY 1) TO STDOUT",
		"INSERT INTO sink SELECT total FROM totals", "DELETE FROM sink", "SELECT count(*) FROM sink", "SELECT $$;$$", "SELECT 1 / 0",
		"DO $$ BEGIN RAISE NOTICE 'hello'; END $$", "SET LOCAL work_mem = 100", "SAVEPOINT s", "ROLLBACK TO s", "BEGIN", "COMMIT", "ROLLBACK", "ROLLBACK", "")
}

// next returns messages that end in one to which the server answers ReadyForQuery.
func (g sequences) next() (messages []pgproto3.FrontendMessage) {
	add := func(more ...pgproto3.FrontendMessage) { messages = append(messages, more...) }
	copyIn := func() {
		add(&pgproto3.CopyData{Data: []byte(g.one("1\n", "bad\n"))}, []pgproto3.FrontendMessage{&pgproto3.CopyDone{}, &pgproto3.CopyFail{}}[g.IntN(4)/3])
	}
	for range 1 + g.IntN(3) {
		switch g.IntN(8) {
		case 0, 1:
			add(&pgproto3.Query{String: g.statement() + g.one("", "; "+g.statement(), "; "+g.statement()+"; "+g.statement())})
		case 2:
			add(&pgproto3.Query{String: g.one("", "SELECT 1; ", "TABLE totals LIMIT 0; ") + "COPY sink FROM STDIN" + g.one("", "; TABLE totals LIMIT 0")})
			copyIn()
		case 3:
			add(&pgproto3.Parse{Query: "COPY sink FROM STDIN"}, &pgproto3.Bind{}, &pgproto3.Execute{})
			copyIn()
			add(&pgproto3.Sync{}, &pgproto3.Close{ObjectType: 'S'}, &pgproto3.Sync{})
		default:
			for range 1 + g.IntN(3) {
				add(g.extended()...)
			}
			add(&pgproto3.Sync{})
		}
	}
	return messages
}

func (g sequences) extended() (messages []pgproto3.FrontendMessage) {
	name, portal := g.one("", "", "a", "b"), g.one("", "p")
	for _, message := range []pgproto3.FrontendMessage{
		&pgproto3.Close{ObjectType: 'S', Name: name}, &pgproto3.Parse{Name: name, Query: g.statement()}, &pgproto3.Describe{ObjectType: 'S', Name: name},
		&pgproto3.Bind{PreparedStatement: name, DestinationPortal: portal, ResultFormatCodes: []int16{int16(g.IntN(2))}},
		&pgproto3.Describe{ObjectType: 'P', Name: portal}, &pgproto3.Execute{Portal: portal, MaxRows: uint32(g.IntN(3))}, &pgproto3.Flush{},
		&pgproto3.Execute{Portal: portal, MaxRows: 1}, &pgproto3.Close{ObjectType: 'P', Name: portal},
	} {
		// Executing a portal that a failed transaction has left behind can crash Postgres 18, so each is bound anew.
		if _, binds := message.(*pgproto3.Bind); binds || g.IntN(5) > 0 {
			messages = append(messages, message)
		}
	}
	return messages
}

func describeAll(messages []pgproto3.FrontendMessage) (text string) {
	for _, message := range messages {
		text += fmt.Sprintf("%T%+[1]v\n", message)
	}
	return text
}

// exchange sends messages and returns the replies. After an Execute and a Flush it sends no more until that is answered.
func exchange(t *testing.T, conn *pgconn.PgConn, messages []pgproto3.FrontendMessage) (replies []string) {
	require.NoError(t, conn.Conn().SetDeadline(time.Now().Add(patience)))
	owedReadies, owedExecutes, skipping := 0, 0, false
	receive := func() {
		require.NoError(t, conn.Frontend().Flush())
		reply, err := conn.Frontend().Receive()
		require.NoError(t, err, "%s%v", describeAll(messages), replies)
		replies = append(replies, describeReply(reply))
		switch reply.(type) {
		case *pgproto3.ReadyForQuery:
			owedReadies, skipping = owedReadies-1, false
		case *pgproto3.ErrorResponse:
			skipping = true
		case *pgproto3.CommandComplete, *pgproto3.PortalSuspended, *pgproto3.EmptyQueryResponse:
			if owedReadies == 0 {
				owedExecutes--
			}
		}
	}
	for _, message := range messages {
		switch conn.Frontend().Send(message); message.(type) {
		case *pgproto3.Sync, *pgproto3.Query:
			owedReadies, owedExecutes = owedReadies+1, 0
		case *pgproto3.Execute:
			owedExecutes++
		case *pgproto3.Flush:
			for owedReadies > 0 || owedExecutes > 0 && !skipping {
				receive()
			}
		}
	}
	for owedReadies > 0 {
		receive()
	}
	return replies
}

func describeReply(reply pgproto3.BackendMessage) string {
	switch reply := reply.(type) {
	case *pgproto3.ErrorResponse:
		return fmt.Sprintln("error", reply.Code, reply.Position, reply.Message)
	case *pgproto3.NoticeResponse:
		return fmt.Sprintln("notice", reply.Code, reply.Message)
	case *pgproto3.RowDescription:
		fields := slices.Clone(reply.Fields)
		for i := range fields {
			fields[i].TableOID, fields[i].TableAttributeNumber = 0, 0 // those of another relation
		}
		return fmt.Sprint("columns", fields)
	}
	return fmt.Sprintf("%T%+[1]v", reply)
}
