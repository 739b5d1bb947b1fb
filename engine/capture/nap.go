package capture

import (
	"context"
	"crypto/tls"
	"errors"
	"syscall"
	"time"
)

const (
	// Waking for each commit costs more than decoding it, so the stream naps between bursts, except for
	// alertSpell after word of a reader.
	napSpell   = 3 * time.Millisecond
	alertSpell = 2 * time.Millisecond
	// napBytes may arrive during a nap before the kernel wakes Go's poller, which the server would pay for too.
	napBytes = 64 << 10
)

func (s *stream) nap(ctx context.Context) error {
	if err := s.wakeAfter(napBytes); err != nil {
		return err
	}
	if alerted, err := s.capture.streamDue.Within(ctx, napSpell); err != nil {
		return err
	} else if alerted {
		s.alertUntil = time.Now().Add(alertSpell)
	}
	return s.wakeAfter(1)
}

func (s *stream) wakeAfter(bytes int) (refusal error) {
	conn := s.conn.Conn()
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	socket, err := conn.(syscall.Conn).SyscallConn()
	if err == nil {
		err = socket.Control(func(fd uintptr) {
			refusal = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, bytes)
		})
	}
	return errors.Join(err, refusal)
}
