package proxy

import (
	"io"
	"net"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// A pool checks a connection that has rested for quietSpell before it uses it, and so never shows its end to the
	// application. A session that does not rest is ended between two transactions after busySpell.
	quietSpell = time.Second
	busySpell  = 3 * time.Second
	drainPoll  = 20 * time.Millisecond
	// partingTimeout is how long a dismissed client may take to read the reason.
	partingTimeout = 250 * time.Millisecond
)

// dismissal is what Postgres says when it shuts down, which drivers know as a reason to reconnect.
var dismissal = &pgconn.PgError{
	Code: "57P01", Message: "terminating connection because this Freshet node is shutting down",
	Detail: "No transaction was open, and no statement sent since has been run.", Hint: "Connect again.",
}

// drain returns after the session has ended, which it brings about at a moment when no transaction is open.
func (s *session) drain() {
	started := time.Now()
	quietSince, served := started, s.served.Load()
	for {
		select {
		case <-s.serverGone:
			return
		case <-time.After(drainPoll):
		}
		if now := s.served.Load(); now != served {
			quietSince, served = time.Now(), now
		}
		s.overdue.Store(time.Since(started) > busySpell)
		if time.Since(quietSince) > quietSpell && s.turn.TryLock() {
			s.dismissIfIdle()
			s.turn.Unlock()
		}
	}
}

// dismissIfIdle needs s.turn, so that no request is on its way to the server.
func (s *session) dismissIfIdle() {
	if s.ledger.isSettled() && s.isIdle() {
		s.dismissed.Store(true)
		_ = s.server.Close()
	}
}

// sayGoodbye is the last act of the reply goroutine.
func (s *session) sayGoodbye() {
	_ = s.client.SetDeadline(time.Now().Add(partingTimeout))
	s.replies.encode(errorResponse(dismissal, "FATAL"))
	_ = s.replies.out.Flush()
}

// ignore reads on until the client's deadline, since closing a socket with unread data can destroy our last message.
func ignore(client net.Conn) error {
	if writer, ok := client.(interface{ CloseWrite() error }); ok {
		_ = writer.CloseWrite()
	}
	_, _ = io.Copy(io.Discard, client)
	return io.EOF
}
