// Package proxy speaks the Postgres wire protocol to clients and relays it to the upstream server,
// passing the statements that concern stream tables through package rewrite.
package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/time/rate"

	"freshet/rewrite"
)

// Names is an unchanging view of a database's stream table names. Views compare equal until one of them changes.
type Names interface {
	rewrite.Names
	// Settled is false while a stream table may be changing its name or columns.
	Settled() bool
}

// Database is what one session needs to know of, and tell about, the stream tables of its database.
type Database interface {
	Names() Names
	// Install makes sure that the database has Freshet's schema and is being maintained.
	Install(ctx context.Context) error
	// ExpectChange says that a stream table is about to be defined or renamed.
	ExpectChange()
	// Installed reports whether the database is known to have Freshet's schema.
	Installed() bool
	// NoteRead says that a stream table is about to be read. With 0, some statement may be about to wait for capture.
	NoteRead(table uint32)
	// NoteFallback says that a read of a table could not use its pending changes.
	NoteFallback(table, cause string)
	Close()
}

// Server relays client connections.
type Server struct {
	// Upstream gives the host and its TLS settings. Clients bring their own role and database.
	Upstream func() (*pgconn.Config, error)
	Open     func(ctx context.Context, database string) Database
	Log      *slog.Logger
	// TLS is nil if clients cannot have it.
	TLS            *tls.Config
	MaxConnections int
	LoginTimeout   time.Duration

	connections atomic.Int64
	complaints  rate.Sometimes
}

const (
	// acceptPause is how long to wait when the process is out of file descriptors.
	acceptPause = 50 * time.Millisecond
	// complaintInterval keeps clients that retry during an outage from flooding the log.
	complaintInterval = 10 * time.Second
)

// Serve returns after every connection has ended. Closing the listener ends each between two transactions,
// and the end of ctx ends them all at once.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	s.complaints.Interval = complaintInterval
	var sessions sync.WaitGroup
	defer sessions.Wait()
	closed, markClosed := context.WithCancel(context.Background())
	defer markClosed()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			sessions.Go(func() { s.serveClient(ctx, closed, conn) })
		case errors.Is(err, net.ErrClosed):
			return nil
		default:
			s.Log.Warn("cannot accept a connection", "error", err)
			time.Sleep(acceptPause)
		}
	}
}

// Connections returns the number of clients.
func (s *Server) Connections() int64 { return s.connections.Load() }

func (s *Server) serveClient(ctx, closed context.Context, raw net.Conn) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = raw.Close() })
	defer s.connections.Add(-1)
	defer func() {
		// One client's statement must not end everyone's sessions. The cause could quote it, so only the place is logged.
		if recover() != nil {
			s.Log.Error("internal error in a session", "stack", string(debug.Stack()))
		}
	}()

	client := &arrival{conn: raw, excess: s.connections.Add(1) > int64(s.MaxConnections)}
	err := s.login(ctx, closed, client)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = s.lateness(client)
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		message, _ := errorResponse(refusal, "FATAL").Encode(nil) // fails only for a huge message
		_ = client.conn.SetDeadline(time.Now().Add(partingTimeout))
		_, _ = client.conn.Write(message) // the client may be gone
		_ = ignore(client.conn)
	} else if err != nil && !isDisconnect(err) {
		s.complaints.Do(func() { s.Log.Warn("connection ended", "client", raw.RemoteAddr(), "error", err) })
	}
	_ = client.conn.Close() // TLS says goodbye
}

func isDisconnect(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, net.ErrClosed) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
