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

// dial connects to the upstream host, with or without TLS as its settings allow. The connection closes when ctx is done.
func (s *Server) dial(ctx context.Context) (net.Conn, error) {
	upstream, failures := s.Upstream()
	if failures == nil {
		first := &pgconn.FallbackConfig{Host: upstream.Host, Port: upstream.Port, TLSConfig: upstream.TLSConfig}
		for _, attempt := range append([]*pgconn.FallbackConfig{first}, upstream.Fallbacks...) {
			conn, err := dialHost(ctx, upstream.DialFunc, attempt)
			if err == nil {
				return conn, nil
			}
			failures = errors.Join(failures, err)
		}
	}
	s.complaints.Do(func() { s.Log.Warn("cannot reach Postgres", "error", failures) })
	return nil, &pgconn.PgError{Code: "08006", Message: "Freshet cannot reach the database server", Hint: "Freshet's log has the cause."}
}

func dialHost(ctx context.Context, dial pgconn.DialFunc, host *pgconn.FallbackConfig) (net.Conn, error) {
	network, address := pgconn.NetworkAddress(host.Host, host.Port)
	conn, err := dial(ctx, network, address)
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
