package proxy

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

const (
	// maxStartupBytes and maxLoginBytes bound what a client can make us allocate before it has logged in.
	maxStartupBytes = 10_000
	maxLoginBytes   = 65_535
	loginTimeout    = time.Minute

	cancelCode = 80877102
	sslCode    = 80877103
	gssCode    = 80877104
)

// login relays the start of a connection, and then the session, which it drains once closed is done.
func (s *Server) login(ctx, closed context.Context, client net.Conn) error {
	if err := client.SetDeadline(time.Now().Add(loginTimeout)); err != nil {
		return err
	}
	packet, err := readStartup(client)
	if err != nil {
		return err
	}
	server, err := s.dial(ctx)
	if err != nil {
		return err
	}
	if _, err := server.Write(packet); err != nil {
		return err
	}
	if binary.BigEndian.Uint32(packet[4:]) == cancelCode {
		// Clients hold the server's own keys. They take the close of the connection as the acknowledgement.
		_, err := io.Copy(io.Discard, server)
		return err
	}

	session := newSession(client, server)
	if err := session.authenticate(isLocal(client)); err != nil {
		return err
	}
	if err := client.SetDeadline(time.Time{}); err != nil {
		return err
	}
	parameters := startupParameters(packet)
	if replication := strings.ToLower(parameters["replication"]); !slices.Contains([]string{"", "false", "off", "no", "0"}, replication) {
		defer context.AfterFunc(closed, func() { _ = server.Close() })() // a subscriber resumes by itself
		return session.relayBytes()
	}
	defer context.AfterFunc(closed, session.drain)()
	session.database = s.Open(ctx, cmp.Or(parameters["database"], parameters["user"]))
	defer session.database.Close()
	return session.relay(ctx)
}

// readStartup returns the client's startup or cancel packet, after declining encryption.
func readStartup(client net.Conn) ([]byte, error) {
	for {
		packet := make([]byte, 4, 128)
		if _, err := io.ReadFull(client, packet); err != nil {
			return nil, err
		}
		length := binary.BigEndian.Uint32(packet)
		if length < 8 || length > maxStartupBytes {
			return nil, &pgconn.PgError{Code: "08P01", Message: "invalid length of startup packet"}
		}
		packet = append(packet, make([]byte, length-4)...)
		if _, err := io.ReadFull(client, packet[4:]); err != nil {
			return nil, err
		}
		if code := binary.BigEndian.Uint32(packet[4:]); code != sslCode && code != gssCode {
			return packet, nil
		}
		if _, err := client.Write([]byte{'N'}); err != nil {
			return nil, err
		}
	}
}

func startupParameters(packet []byte) map[string]string {
	parameters := map[string]string{}
	for pair := range slices.Chunk(bytes.Split(packet[8:], []byte{0}), 2) {
		if len(pair) == 2 {
			parameters[string(pair[0])] = string(pair[1])
		}
	}
	return parameters
}

func isLocal(client net.Conn) bool {
	address, ok := client.RemoteAddr().(*net.TCPAddr)
	return ok && address.IP.IsLoopback()
}

// authenticate relays the exchange until Postgres has accepted the client.
func (s *session) authenticate(local bool) error {
	for challenged := false; ; challenged = true {
		method, err := s.relayChallenge(local || challenged)
		if err != nil || method == pgproto3.AuthTypeOk {
			return err
		}
		if err := s.replies.out.Flush(); err != nil {
			return err
		}
		kind, length, err := s.requests.header()
		if err != nil {
			return err
		}
		if kind != 'p' || length > maxLoginBytes {
			return &pgconn.PgError{Code: "08P01", Message: "expected a password message"}
		}
		if err := errors.Join(s.requests.forward(kind, length), s.requests.out.Flush()); err != nil {
			return err
		}
	}
}

// relayChallenge relays the server's messages up to one that ends the exchange or needs an answer.
func (s *session) relayChallenge(mayEnter bool) (method uint32, err error) {
	for {
		kind, length, err := s.replies.header()
		if err != nil {
			return 0, err
		}
		body, err := s.replies.body(length)
		if err != nil {
			return 0, err
		}
		if kind != 'R' || len(body) < 4 {
			s.replies.send(kind, body)
			continue
		}
		switch method = binary.BigEndian.Uint32(body); {
		case method == pgproto3.AuthTypeOk && !mayEnter:
			// Postgres sees our address, so a trust or peer rule meant for this host would admit anyone.
			return 0, &pgconn.PgError{
				Code: "28000", Message: "the database server did not ask this remote client for a password",
				Hint: "Require a password for Freshet's address in pg_hba.conf.",
			}
		case method == pgproto3.AuthTypeSASL:
			// The client does not share our TLS channel, so it cannot bind to it.
			body = bytes.Replace(body, []byte("SCRAM-SHA-256-PLUS\x00"), nil, 1)
		}
		s.replies.send(kind, body)
		if method != pgproto3.AuthTypeSASLFinal {
			return method, nil
		}
	}
}
