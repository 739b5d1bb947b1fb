package cluster

import (
	"crypto/tls"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyHoldersOfTheSecretGetThrough(t *testing.T) {
	with := func(secret string) *tls.Config {
		config, err := secured(secret)
		require.NoError(t, err)
		return config
	}
	shake := func(client, server *tls.Config) (clientErr, serverErr error) {
		listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
		require.NoError(t, err)
		defer func() { require.NoError(t, listener.Close()) }()
		raw, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		defer func() { _ = raw.Close() }()
		accepted, err := listener.Accept()
		require.NoError(t, err)
		served := make(chan error)
		go func() { served <- accepted.(*tls.Conn).Handshake() }()
		return tls.Client(raw, client).Handshake(), <-served
	}
	ours, theirs := with("the right secret here"), with("some other secret here")

	clientErr, serverErr := shake(with(" the right secret here\n"), ours)
	require.NoError(t, clientErr)
	require.NoError(t, serverErr)

	clientErr, _ = shake(ours, theirs)
	require.ErrorIs(t, clientErr, errWrongSecret)

	theirs.VerifyConnection = nil
	_, serverErr = shake(theirs, ours)
	require.ErrorIs(t, serverErr, errWrongSecret)

	theirs.Certificates[0].Certificate = ours.Certificates[0].Certificate
	_, serverErr = shake(theirs, ours)
	require.ErrorContains(t, serverErr, "invalid signature")

	theirs.Certificates = nil
	_, serverErr = shake(theirs, ours)
	require.ErrorContains(t, serverErr, "didn't provide a certificate")
}
