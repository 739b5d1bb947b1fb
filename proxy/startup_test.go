package proxy

import (
	"crypto/tls"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

// from is a connection that claims to come from an address.
type from struct {
	net.Conn
	ip string
}

func (f from) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(f.ip)} }

const local, remote = "127.0.0.1", "192.0.2.1"

func TestOnlyALocalClientMayEnterUnchallenged(t *testing.T) {
	const accepted = "R\x00\x00\x00\x08\x00\x00\x00\x00"
	enter := func(ip string) error {
		client, _ := net.Pipe()
		server, postgres := net.Pipe()
		go func() { _, _ = postgres.Write([]byte(accepted)) }()
		return newSession(client, server).authenticate(&arrival{conn: from{client, ip}})
	}
	require.NoError(t, enter(local))
	require.ErrorContains(t, enter(remote), "28000")
}

func TestWithACertificateRemoteClientsMustUseIt(t *testing.T) {
	server := &Server{TLS: &tls.Config{}}
	require.NoError(t, server.admit(&arrival{conn: from{ip: local}}))
	require.NoError(t, server.admit(&arrival{conn: tls.Server(from{ip: remote}, server.TLS)}))
	require.ErrorContains(t, server.admit(&arrival{conn: from{ip: remote}}), "must use TLS")
}
