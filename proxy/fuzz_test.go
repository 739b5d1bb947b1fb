package proxy

import (
	"bytes"
	"context"
	"io"
	"net"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"

	"freshet/rewrite/syntax"
)

// tape is a connection that plays some bytes and records what it is sent.
type tape struct {
	net.Conn
	play     io.Reader
	recorded bytes.Buffer
}

func (t *tape) Read(into []byte) (int, error)  { return t.play.Read(into) }
func (t *tape) Write(sent []byte) (int, error) { return t.recorded.Write(sent) }
func (*tape) SetReadDeadline(time.Time) error  { return nil }
func (*tape) Close() error                     { return nil }

// noStreams is a database without stream tables.
type noStreams struct{ Database }

func (n noStreams) Names() Names                { return n }
func (noStreams) Suspects(syntax.Token) bool    { return false }
func (noStreams) Settled() bool                 { return true }
func (noStreams) Installed() bool               { return false }
func (noStreams) Install(context.Context) error { return nil }
func (noStreams) ExpectChange()                 {}
func (noStreams) NoteRead(uint32)               {}
func (noStreams) NoteFallback(_, _ string)      {}

func encoded(messages ...pgproto3.Message) (stream []byte) {
	for _, message := range messages {
		stream, _ = message.Encode(stream)
	}
	return stream
}

// FuzzRequests gives the framing any bytes from a client whose server has gone. They must end in an error, and not in a panic or a hang.
func FuzzRequests(f *testing.F) {
	f.Add(encoded(&pgproto3.Query{String: "SELECT 1; COPY t FROM STDIN"}, &pgproto3.CopyData{Data: []byte("1")}, &pgproto3.CopyDone{}))
	f.Add(encoded(&pgproto3.Parse{Name: "a", Query: "DEALLOCATE a"}, &pgproto3.Bind{PreparedStatement: "a"}, &pgproto3.Describe{ObjectType: 'P'},
		&pgproto3.Execute{}, &pgproto3.Close{ObjectType: 'S', Name: "a"}, &pgproto3.Flush{}, &pgproto3.Sync{}, &pgproto3.Terminate{}))
	f.Add(encoded(&pgproto3.Parse{Query: "SHOW STREAM TABLES"}))
	f.Add(append([]byte("P\x02\x00\x00\x00"), bytes.Repeat([]byte("x"), bufferBytes)...))
	f.Fuzz(func(t *testing.T, sent []byte) {
		s := newSession(&tape{play: bytes.NewReader(sent)}, &tape{})
		s.database = noStreams{}
		close(s.serverGone)
		require.Error(t, s.relayRequests(t.Context()))
	})
}

func FuzzStartup(f *testing.F) {
	f.Add(encoded(&pgproto3.GSSEncRequest{}, &pgproto3.SSLRequest{}, &pgproto3.StartupMessage{Parameters: map[string]string{"user": "a"}}))
	f.Fuzz(func(t *testing.T, sent []byte) {
		client := &tape{play: bytes.NewReader(sent)}
		if packet, err := (&Server{}).readStartup(&arrival{conn: client}); err == nil {
			startupParameters(packet)
			require.True(t, bytes.Contains(sent, packet))
			require.LessOrEqual(t, len(packet), maxStartupBytes)
		}
		require.LessOrEqual(t, client.recorded.Len(), 2)
	})
}
