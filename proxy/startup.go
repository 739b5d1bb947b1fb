package proxy

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"freshet/rewrite/syntax"
)

const (
	// maxStartupBytes bounds what a client can make us allocate before it has logged in.
	maxStartupBytes = 10_000
	// excessTimeout is how long a client past the limit has to say what it wants. It may be to cancel a query.
	excessTimeout = time.Second

	cancelCode   = 80877102
	sslCode      = 80877103
	gssCode      = 80877104
	tlsHandshake = 0x16
)

// arrival is a client that has not logged in.
type arrival struct {
	// conn is replaced when TLS starts.
	conn net.Conn
	// certificate is ours as this client saw it, or nil.
	certificate []byte
	excess      bool
}

func (a *arrival) isLocal() bool {
	address, ok := a.conn.RemoteAddr().(*net.TCPAddr)
	return ok && address.IP.IsLoopback()
}

func (a *arrival) isSecured() bool {
	_, secured := a.conn.(*tls.Conn)
	return secured
}

// login relays the start of a connection, and then the session, which it drains once closed is done.
func (s *Server) login(ctx, closed context.Context, client *arrival) error {
	deadline := time.Now().Add(s.LoginTimeout)
	if client.excess {
		deadline = time.Now().Add(min(s.LoginTimeout, excessTimeout))
	}
	if err := client.conn.SetDeadline(deadline); err != nil {
		return err
	}
	packet, err := s.readStartup(client)
	if err != nil {
		return err
	}
	cancels := binary.BigEndian.Uint32(packet[4:]) == cancelCode
	if err := s.admit(client); err != nil && !cancels {
		return err
	}
	server, err := s.dial(ctx, deadline)
	if err != nil {
		return err
	}
	if _, err := server.Write(packet); err != nil {
		return err
	}
	if cancels {
		// Clients hold the server's own keys. They take the close of the connection as the acknowledgement.
		_, err := io.Copy(io.Discard, server)
		return err
	}

	session := newSession(client.conn, server)
	if err := session.authenticate(client); err != nil {
		return err
	}
	if err := errors.Join(client.conn.SetDeadline(time.Time{}), server.SetDeadline(time.Time{})); err != nil {
		return err
	}
	parameters := startupParameters(packet)
	if replication := strings.ToLower(parameters["replication"]); !slices.Contains([]string{"", "false", "off", "no", "0"}, replication) {
		defer context.AfterFunc(closed, func() { _ = server.Close() })() // a subscriber resumes by itself
		return session.relayBytes()
	}
	defer context.AfterFunc(closed, session.drain)()
	database := cmp.Or(parameters["database"], parameters["user"])
	session.database = s.Open(ctx, database[:min(len(database), syntax.MaxNameBytes)])
	defer session.database.Close()
	return session.relay(ctx)
}

func (s *Server) admit(client *arrival) error {
	if client.excess {
		return &pgconn.PgError{
			Code: "53300", Message: fmt.Sprintf("this Freshet node already has %d connections", s.MaxConnections),
			Hint: "Use a pool, or raise --max-connections.",
		}
	} else if s.TLS != nil && !client.isSecured() && !client.isLocal() {
		// Postgres's own hostssl rules see only our leg.
		return &pgconn.PgError{Code: "28000", Message: "remote clients must use TLS", Hint: "Connect with sslmode=require or stronger."}
	}
	return nil
}

// lateness is the refusal of a client whose time has run out.
func (s *Server) lateness(client *arrival) error {
	if client.excess {
		return s.admit(client)
	}
	return &pgconn.PgError{Code: "57014", Message: fmt.Sprintf("the login took more than %s", s.LoginTimeout)}
}

// readStartup returns the client's startup or cancel packet, after any requests for encryption. It never reads
// ahead, so nothing sent in the clear can pass for part of the encrypted session.
func (s *Server) readStartup(client *arrival) ([]byte, error) {
	var asked []uint32
	for {
		packet := make([]byte, 4, 128)
		if _, err := io.ReadFull(client.conn, packet); err != nil {
			return nil, err
		}
		if packet[0] == tlsHandshake && s.TLS != nil && !client.isSecured() {
			if err := s.secure(client, packet); err != nil {
				return nil, err
			}
			continue
		}
		length := binary.BigEndian.Uint32(packet)
		if length < 8 || length > maxStartupBytes {
			return nil, &pgconn.PgError{Code: "08P01", Message: "invalid length of startup packet"}
		}
		packet = append(packet, make([]byte, length-4)...)
		if _, err := io.ReadFull(client.conn, packet[4:]); err != nil {
			return nil, err
		}
		code := binary.BigEndian.Uint32(packet[4:])
		if code != sslCode && code != gssCode {
			return packet, nil
		} else if slices.Contains(asked, code) || client.isSecured() {
			return nil, &pgconn.PgError{Code: "08P01", Message: "encryption was requested twice"}
		}
		asked = append(asked, code)
		if code == gssCode || s.TLS == nil {
			_, _ = client.conn.Write([]byte{'N'}) // the next read fails too
			continue
		}
		_, _ = client.conn.Write([]byte{'S'})
		if err := s.secure(client, nil); err != nil {
			return nil, err
		}
	}
}

// secure starts TLS. hello is what has been read of it already.
func (s *Server) secure(client *arrival, hello []byte) error {
	config := s.TLS.Clone()
	config.GetCertificate = func(info *tls.ClientHelloInfo) (*tls.Certificate, error) {
		certificate, err := s.TLS.GetCertificate(info)
		if err == nil {
			client.certificate = certificate.Certificate[0]
		}
		return certificate, err
	}
	config.SessionTicketsDisabled = true // as in Postgres
	secured := tls.Server(replayed{client.conn, io.MultiReader(bytes.NewReader(hello), client.conn)}, config)
	client.conn = secured
	if err := secured.Handshake(); err != nil {
		return err
	} else if hello != nil && secured.ConnectionState().NegotiatedProtocol != directProtocol {
		return &pgconn.PgError{Code: "08P01", Message: "a connection that opens with TLS must ask for the protocol " + directProtocol}
	}
	return nil
}

// replayed is a connection whose first bytes are read a second time.
type replayed struct {
	net.Conn
	whole io.Reader
}

func (r replayed) Read(into []byte) (int, error) { return r.whole.Read(into) }

func startupParameters(packet []byte) map[string]string {
	parameters := map[string]string{}
	for pair := range slices.Chunk(bytes.Split(packet[8:], []byte{0}), 2) {
		if len(pair) == 2 {
			parameters[string(pair[0])] = string(pair[1])
		}
	}
	return parameters
}
