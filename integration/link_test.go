package integration

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// link is a stretch of network on loopback. While it is cut, bytes neither arrive nor fail, and they arrive late once it is mended.
type link struct {
	target string
	// isCut is given the first bytes of the connection.
	isCut func(opening []byte) bool
	ended atomic.Bool
}

// newLink returns the address at which the link begins.
func newLink(t testing.TB, target string, isCut func(opening []byte) bool) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l := &link{target: target, isCut: isCut}
	t.Cleanup(func() { l.ended.Store(true); _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go l.carry(conn)
		}
	}()
	return listener.Addr().String()
}

func (l *link) carry(near net.Conn) {
	defer func() { _ = near.Close() }()
	opening := make([]byte, 4096)
	size, _ := near.Read(opening)
	opening = opening[:size]
	l.awaitMending(opening)
	far, err := net.Dial("tcp", l.target)
	if err != nil {
		return
	}
	defer func() { _ = far.Close() }()
	_, _ = far.Write(opening)
	var both sync.WaitGroup
	both.Go(func() { l.copy(far, near, opening) })
	both.Go(func() { l.copy(near, far, opening) })
	both.Wait()
}

func (l *link) copy(to, from net.Conn, opening []byte) {
	for buffer := make([]byte, 32<<10); ; {
		size, err := from.Read(buffer)
		l.awaitMending(opening)
		_, _ = to.Write(buffer[:size]) // what the other direction still holds must arrive all the same
		if err != nil {
			_ = to.(*net.TCPConn).CloseWrite()
			return
		}
	}
}

func (l *link) awaitMending(opening []byte) {
	for l.isCut(opening) && !l.ended.Load() {
		time.Sleep(5 * time.Millisecond)
	}
}
