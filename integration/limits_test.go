package integration

import (
	"context"
	endian "encoding/binary"
	"errors"
	"io"
	"net"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"
)

func TestPastALimitComesAClearRefusal(t *testing.T) {
	t.Parallel()
	site, ctx := bareSite(t, "fsync=off"), context.Background()
	require.NoError(t, site.addNode("--login-timeout", "2s", "--max-connections", "3"))
	url := site.url("app", site.listen, "postgres")
	session := connect(t, url)
	answer := func(sent []byte) string {
		conn, err := net.Dial("tcp", site.listen)
		require.NoError(t, err)
		defer func() { require.NoError(t, conn.Close()) }()
		require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
		_, err = conn.Write(sent)
		require.NoError(t, err)
		got, err := io.ReadAll(conn)
		require.NoError(t, err)
		return string(got)
	}
	gss, _ := (&pgproto3.GSSEncRequest{}).Encode(nil)
	startup, _ := (&pgproto3.StartupMessage{ProtocolVersion: pgproto3.ProtocolVersion30, Parameters: map[string]string{"user": "app"}}).Encode(gss)
	require.Contains(t, answer(endian.BigEndian.AppendUint32(nil, 1<<30)), "invalid length of startup packet")
	require.Contains(t, answer([]byte("GET / HTTP/1.1\r\n\r\n")), "invalid length of startup packet")
	require.Contains(t, answer(append(startup, 'p', 0x10, 0, 0, 0)), "invalid message length")
	require.Regexp(t, "(?s)^N.*SCRAM.*the login took more than 2s", answer(startup))

	oversized := connect(t, url).conn.PgConn()
	_, err := oversized.Conn().Write([]byte{'S', 0x10, 0, 0, 0})
	require.NoError(t, err)
	_, err = oversized.ReceiveMessage(ctx)
	require.ErrorContains(t, err, "invalid message length")

	eventually(t, "the node is full", func() bool {
		conn, err := pgx.Connect(ctx, url)
		if err == nil {
			t.Cleanup(func() { _ = conn.Close(ctx) })
		}
		return err != nil && strings.Contains(err.Error(), "already has 3 connections") &&
			session.value("SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'") == "3"
	})
	sleeping := session.conn.PgConn().Exec(ctx, "SELECT pg_sleep(100)")
	connect(t, site.url("app", site.server.Address, "postgres")).await("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'", "1")
	require.NoError(t, session.conn.PgConn().CancelRequest(ctx))
	require.ErrorContains(t, sleeping.Close(), "57014")
	session.expect("SELECT 1", "1")
}

func TestLargeStatementsStreamThrough(t *testing.T) {
	t.Parallel()
	site, ctx := ownSite(t, "wal_level=logical", "fsync=off"), context.Background()
	if isRaceBuild() { // whose shadow memory would count as the node's
		site.program = filepath.Join(t.TempDir(), "freshet")
		require.NoError(t, errors.Join(build(site.program, false), site.stopNode(syscall.SIGTERM), site.startNode()))
	}
	db := newSales(t, site)
	db.exec("CREATE TABLE blobs (totals int)")
	before, measured := site.peakMiB(t)
	large := strings.Repeat("it''s FROM totals, ", 100<<20/19)

	db.exec("INSERT INTO blobs (totals) VALUES (length('" + large + "'))")
	_, err := db.conn.Exec(ctx, "INSERT INTO blobs VALUES (length($1) + length($$"+large[:20<<20]+"$$) * 0)", large)
	require.NoError(t, err)
	db.expect("SELECT count(*) FROM blobs WHERE totals > 90000000", "2")

	// Such a statement cannot be rewritten, and so must not run.
	large = large[:19<<20]
	require.Contains(t, db.fails("INSERT INTO blobs SELECT length('"+large+"') FROM totals", "54000").Hint, "parameters")
	db.fails("INSERT INTO blobs SELECT 1 FROM totals WHERE shop <> '"+large+"'", "54000")
	_, err = db.conn.Exec(ctx, "INSERT INTO blobs SELECT $1::int + length('"+large+"') FROM totals", 1)
	require.ErrorContains(t, err, "54000")
	db.expect("SELECT count(*) FROM blobs", "2")
	if after, _ := site.peakMiB(t); measured {
		require.Less(t, after-before, 16.0)
	}

	// One that was prepared earlier must not go on to read a stream table's stored rows.
	db.exec("CREATE TABLE later (n int)")
	_, err = db.conn.Prepare(ctx, "large", "SELECT n FROM later WHERE '"+large+"' <> ''")
	require.NoError(t, err)
	db.exec("DROP TABLE later")
	db.stream("later", "SELECT amount AS n FROM sales")
	require.ErrorContains(t, db.conn.PgConn().ExecPrepared(ctx, "large", nil, nil, nil).Read().Err, "since this large statement")
}

func TestWhatWeCannotParseIsRefusedOnlyIfItReadsAStreamTable(t *testing.T) {
	t.Parallel()
	db := newSales(t, walSite(t))
	deep := "SELECT 1" + strings.Repeat(" + 1", 2100) + " AS totals FROM "
	db.fails(deep+"totals", "54001")
	db.expect("CREATE SCHEMA plain; CREATE TABLE plain.totals AS SELECT 1; "+deep+"plain.totals", "2101")
}
