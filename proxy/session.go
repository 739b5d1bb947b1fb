package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"freshet/rewrite"
	"freshet/rewrite/syntax"
)

// session is one client's connection. One goroutine reads requests and alone writes to the server;
// another reads replies and writes to the client.
type session struct {
	client, server    net.Conn
	requests, replies pipe
	database          Database
	ledger            ledger
	serverGone        chan struct{}

	// Written by the reply goroutine.
	status, encoding           atomic.Uint32
	backslashEscapes, sawError atomic.Bool
	loadsMutex                 sync.Mutex
	loads                      []string

	// speaking is held to write to the client, and running is the stream DDL under way. See progress.go.
	speaking sync.Mutex
	running  atomic.Pointer[*rewrite.Statement]

	// turn is held while a request is being relayed, and served counts them. See drain.go.
	turn               sync.Mutex
	served             atomic.Uint64
	overdue, dismissed atomic.Bool

	// Owned by the request goroutine.
	prepared map[string]*prepared
	portals  map[string]*prepared
	memory   memory
	// mayLoad is set when a statement since the last Sync may have started a load.
	mayLoad bool
	// bound is set when the client has made a portal since its last Sync.
	bound bool
}

func newSession(client, server net.Conn) *session {
	return &session{
		client: client, server: server, requests: newPipe(client, server), replies: newPipe(server, client),
		serverGone: make(chan struct{}),
		prepared:   map[string]*prepared{}, portals: map[string]*prepared{},
	}
}

func (s *session) dialect() rewrite.Dialect {
	return rewrite.Dialect{BackslashEscapes: s.backslashEscapes.Load(), Encoding: syntax.Encoding(s.encoding.Load())}
}

func (s *session) isIdle() bool { return s.status.Load() == 'I' }

func (s *session) relay(ctx context.Context) error {
	// The rest of the greeting answers no request. It holds the settings needed to read the first one.
	greeting := newOutcome()
	s.ledger.add(request{kind: 'S', outcome: greeting})
	return s.bothWays(s.relayReplies, func() error {
		if err := s.await(greeting); err != nil {
			return err
		}
		return s.relayRequests(ctx)
	})
}

// relayBytes serves replication connections, whose commands are not SQL.
func (s *session) relayBytes() error {
	copyAll := func(p pipe) func() error {
		return func() error {
			_, err := io.Copy(struct{ io.Writer }{p.out}, p.in) // without ReadFrom, which would bypass the flush
			return err
		}
	}
	return s.bothWays(copyAll(s.replies), copyAll(s.requests))
}

func (s *session) bothWays(replies, requests func() error) error {
	var replyErr error
	go func() {
		defer close(s.serverGone)
		if replyErr = replies(); s.dismissed.Load() {
			s.sayGoodbye()
		} else {
			_ = s.client.SetReadDeadline(time.Now()) // wakes the other goroutine, which may still have a refusal to send
		}
	}()
	requestErr := requests()
	_ = s.server.Close()
	<-s.serverGone
	if s.dismissed.Load() {
		return nil
	} else if isDisconnect(requestErr) || errors.Is(requestErr, os.ErrDeadlineExceeded) {
		return replyErr
	}
	return requestErr
}

func (s *session) relayRequests(ctx context.Context) error {
	for {
		kind, length, err := s.requests.header()
		if err != nil {
			return err
		}
		s.turn.Lock()
		if s.served.Add(1); s.overdue.Load() {
			s.dismissIfIdle()
		}
		if s.dismissed.Load() {
			<-s.serverGone
			err = ignore(s.client)
		} else {
			err = s.relayRequest(ctx, kind, length)
		}
		s.turn.Unlock()
		if err != nil {
			return err
		}
	}
}

func (s *session) relayRequest(ctx context.Context, kind byte, length int) error {
	switch {
	case length > maxStatementBytes && (kind == 'Q' || kind == 'P'):
		return s.streamStatement(kind, length)
	case length > maxControlBytes && (kind == 'E' || kind == 'C' || kind == 'S'):
		return errMessageLength
	}
	switch kind {
	case 'Q':
		return s.query(ctx, length)
	case 'P':
		return s.parse(ctx, length)
	case 'B':
		return s.bind(ctx, length)
	case 'E':
		return s.execute(length)
	case 'C':
		return s.close(length)
	case 'S':
		return s.sync(length)
	case 'D', 'F':
		s.ledger.add(request{kind: kind})
	case 'X':
		// The server first answers what was sent before, and then hangs up.
		err := errors.Join(s.requests.forward(kind, length), s.requests.out.Flush())
		<-s.serverGone
		return cmp.Or(err, io.EOF)
	}
	return s.requests.forward(kind, length)
}

// await returns when a request has been answered, relaying the client's data if it starts a COPY.
func (s *session) await(o *outcome) error {
	if err := s.requests.out.Flush(); err != nil {
		return err
	}
	select {
	case <-o.done:
		return nil
	case <-s.serverGone:
		return io.EOF
	case <-o.copyIn:
		if err := s.relayCopy(o); err != nil {
			return err
		}
		s.requests.send('H')
		return s.await(o)
	}
}

// relayCopy forwards the data of COPY FROM. Whether the server answers a Sync sent meanwhile depends on
// when the COPY fails, so we drop it as a running COPY would.
func (s *session) relayCopy(o *outcome) error {
	for first := true; ; first = false {
		next, err := s.requests.in.Peek(1)
		if err != nil {
			return err
		}
		if o.failed.Load() && (!first || next[0] != 'S') {
			return nil
		}
		kind, length, err := s.requests.header()
		if err != nil {
			return err
		}
		if kind == 'S' {
			_, err = s.requests.in.Discard(length)
		} else {
			err = s.requests.forward(kind, length)
		}
		if err != nil || kind != 'd' && kind != 'S' && kind != 'H' {
			return err
		}
	}
}
