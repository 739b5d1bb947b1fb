package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// dial connects to the first upstream host that answers. The connection closes when ctx is done.
func (s *Server) dial(ctx context.Context) (net.Conn, error) {
	first := &pgconn.FallbackConfig{Host: s.Upstream.Host, Port: s.Upstream.Port, TLSConfig: s.Upstream.TLSConfig}
	var failures error
	for _, host := range append([]*pgconn.FallbackConfig{first}, s.Upstream.Fallbacks...) {
		conn, err := s.dialHost(ctx, host)
		if err == nil {
			return conn, nil
		}
		failures = errors.Join(failures, err)
	}
	s.Log.Warn("cannot reach Postgres", "error", failures)
	return nil, &pgconn.PgError{Code: "08006", Message: "Freshet cannot reach the database server", Hint: "Freshet's log has the cause."}
}

func (s *Server) dialHost(ctx context.Context, host *pgconn.FallbackConfig) (net.Conn, error) {
	network, address := pgconn.NetworkAddress(host.Host, host.Port)
	conn, err := s.Upstream.DialFunc(ctx, network, address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if host.TLSConfig == nil {
		return conn, nil
	}
	request, _ := (&pgproto3.SSLRequest{}).Encode(nil) // a constant
	answer := make([]byte, 1)
	if _, err = conn.Write(request); err == nil {
		_, err = io.ReadFull(conn, answer)
	}
	if err != nil || answer[0] != 'S' {
		return nil, errors.Join(fmt.Errorf("%s refused TLS", address), err, conn.Close())
	}
	secured := tls.Client(conn, host.TLSConfig)
	return secured, secured.HandshakeContext(ctx)
}
