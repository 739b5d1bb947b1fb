package proxy

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// dial connects to the upstream host, with or without TLS as its settings allow. The connection closes when ctx is done.
func (s *Server) dial(ctx context.Context, deadline time.Time) (net.Conn, error) {
	upstream, failures := s.Upstream()
	if failures == nil {
		first := &pgconn.FallbackConfig{Host: upstream.Host, Port: upstream.Port, TLSConfig: upstream.TLSConfig}
		for _, attempt := range append([]*pgconn.FallbackConfig{first}, upstream.Fallbacks...) {
			conn, err := dialHost(ctx, upstream, attempt, deadline)
			if err == nil {
				return conn, nil
			}
			failures = errors.Join(failures, err)
		}
	}
	s.complaints.Do(func() { s.Log.Warn("cannot reach Postgres", "error", failures) })
	return nil, &pgconn.PgError{Code: "08006", Message: "Freshet cannot reach the database server", Hint: "Freshet's log has the cause."}
}

func dialHost(ctx context.Context, upstream *pgconn.Config, host *pgconn.FallbackConfig, deadline time.Time) (net.Conn, error) {
	network, address := pgconn.NetworkAddress(host.Host, host.Port)
	dialing, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	conn, err := upstream.DialFunc(dialing, network, address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if err := conn.SetDeadline(deadline); err != nil || host.TLSConfig == nil {
		return conn, err
	}
	if upstream.SSLNegotiation != "direct" {
		request, _ := (&pgproto3.SSLRequest{}).Encode(nil) // a constant
		answer := make([]byte, 1)
		if _, err = conn.Write(request); err == nil {
			_, err = io.ReadFull(conn, answer)
		}
		if err != nil || answer[0] != 'S' {
			return nil, errors.Join(fmt.Errorf("%s refused TLS", address), err, conn.Close())
		}
	}
	// The service role's certificate must not vouch for a client.
	anonymous := host.TLSConfig.Clone()
	anonymous.Certificates, anonymous.GetClientCertificate = nil, nil
	secured := tls.Client(conn, anonymous)
	return secured, secured.HandshakeContext(ctx)
}
