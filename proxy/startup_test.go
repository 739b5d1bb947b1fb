package proxy

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyALocalClientMayEnterUnchallenged(t *testing.T) {
	const accepted = "R\x00\x00\x00\x08\x00\x00\x00\x00"
	for _, local := range []bool{true, false} {
		client, _ := net.Pipe()
		server, postgres := net.Pipe()
		go func() { _, _ = postgres.Write([]byte(accepted)) }()
		if err := newSession(client, server).authenticate(local); local {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, "28000")
		}
	}
}
