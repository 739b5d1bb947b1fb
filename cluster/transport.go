package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	"golang.org/x/time/rate"
)

const (
	// One port carries both protocols, told apart in the TLS handshake.
	raftProtocol = "freshet-raft/1"
	callProtocol = "freshet-call/1"

	handshakeTimeout = 5 * time.Second
	acceptPause      = 50 * time.Millisecond
)

// dialer opens connections to other nodes.
type dialer struct {
	tls *tls.Config
	// caller goes into the handshake as the server name, so that a refused node can be named in the other's log.
	caller string
}

func (d dialer) dial(ctx context.Context, address raft.ServerAddress, protocol string) (net.Conn, error) {
	config := d.tls.Clone()
	config.NextProtos, config.ServerName = []string{protocol}, d.caller
	return (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", string(address))
}

// port is the node's end of the traffic between nodes. To Raft it is a raft.StreamLayer.
type port struct {
	dialer
	listener   net.Listener
	advertised string
	forRaft    chan net.Conn
	closed     context.Context
	close      context.CancelFunc
}

func openPort(config Config, d dialer) (*port, error) {
	listener, err := net.Listen("tcp", config.Listen)
	if err != nil {
		return nil, err
	}
	p := &port{dialer: d, listener: listener, advertised: config.Advertise, forRaft: make(chan net.Conn)}
	p.closed, p.close = context.WithCancel(context.Background())
	return p, nil
}

// serve returns after the port is closed and every call has ended.
func (p *port) serve(answer func(net.Conn), log *slog.Logger) {
	var peers sync.WaitGroup
	defer peers.Wait()
	complaints := rate.Sometimes{Interval: time.Minute}
	for {
		raw, err := p.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		peers.Go(func() {
			conn := tls.Server(raw, p.tls)
			if err := p.route(conn, answer); err != nil && conn.ConnectionState().ServerName != "" && isRefusal(err) {
				complaints.Do(func() {
					log.Warn("refused a node that has another --cluster-secret", "node", conn.ConnectionState().ServerName, "address", raw.RemoteAddr())
				})
			}
		})
	}
}

// isRefusal tells a rejected key, ours or theirs, from a connection that merely broke.
func isRefusal(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return errors.Is(err, errWrongSecret) || ok && failure.Op == "remote error"
}

func (p *port) route(conn *tls.Conn, answer func(net.Conn)) error {
	ctx, cancel := context.WithTimeout(p.closed, handshakeTimeout)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		return errors.Join(err, conn.Close())
	}
	if conn.ConnectionState().NegotiatedProtocol == callProtocol {
		defer context.AfterFunc(p.closed, func() { _ = conn.NetConn().Close() })()
		answer(conn)
		return nil
	}
	select {
	case p.forRaft <- conn:
		return nil
	case <-p.closed.Done():
		return conn.Close()
	}
}

func (p *port) Accept() (net.Conn, error) {
	select {
	case conn := <-p.forRaft:
		return conn, nil
	case <-p.closed.Done():
		return nil, net.ErrClosed
	}
}

func (p *port) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(p.closed, timeout)
	defer cancel()
	return p.dial(ctx, address, raftProtocol)
}

func (p *port) Close() error {
	p.close()
	return p.listener.Close()
}

func (p *port) Addr() net.Addr { return advertised(p.advertised) }

// advertised keeps a host name as it was typed.
type advertised string

func (advertised) Network() string  { return "tcp" }
func (a advertised) String() string { return string(a) }
