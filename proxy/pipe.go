package proxy

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

const (
	bufferBytes = 16 << 10
	// These are Postgres's own limits: on any message, and on one that carries no statement or data.
	maxMessageBytes = 1 << 30
	maxControlBytes = 10_000
)

var errMessageLength = &pgconn.PgError{Code: "08P01", Message: "invalid message length"}

// pipe carries messages one way. It flushes whenever it is about to wait for input, so a burst
// leaves in one write and nothing is ever held back. Write errors stick, and surface at that flush.
type pipe struct {
	in  *bufio.Reader
	out *bufio.Writer
}

func newPipe(from, to net.Conn) pipe {
	out := bufio.NewWriterSize(to, bufferBytes)
	return pipe{in: bufio.NewReaderSize(flushingReader{from, out}, bufferBytes), out: out}
}

type flushingReader struct {
	conn net.Conn
	out  *bufio.Writer
}

func (r flushingReader) Read(into []byte) (int, error) {
	if err := r.out.Flush(); err != nil {
		return 0, err
	}
	return r.conn.Read(into)
}

// header consumes a message's type and the length of its body.
func (p pipe) header() (kind byte, length int, err error) {
	header, err := p.in.Peek(5)
	if err != nil {
		return 0, 0, err
	}
	kind, length = header[0], int(binary.BigEndian.Uint32(header[1:]))-4
	if length < 0 || length > maxMessageBytes {
		return 0, 0, errMessageLength
	}
	_, err = p.in.Discard(5)
	return kind, length, err
}

// body consumes a message's body. It is valid until the next read from the pipe.
func (p pipe) body(length int) ([]byte, error) {
	if length > bufferBytes {
		var large bytes.Buffer // grows with what arrives, not with what is claimed
		_, err := io.CopyN(&large, p.in, int64(length))
		return large.Bytes(), err
	}
	body, err := p.in.Peek(length)
	if err == nil {
		_, err = p.in.Discard(length)
	}
	return body, err
}

// forward streams a message whose header has been consumed.
func (p pipe) forward(kind byte, length int) error {
	p.sendHeader(kind, length)
	return p.copyBytes(length, false)
}

// copyBytes passes bytes on as they arrive. With spoil it sends as many spaces in their place.
func (p pipe) copyBytes(length int, spoil bool) error {
	for length > 0 {
		if _, err := p.in.Peek(1); err != nil {
			return err
		}
		chunk, err := p.body(min(length, p.in.Buffered()))
		if err != nil {
			return err
		} else if spoil {
			chunk = bytes.Repeat([]byte{' '}, len(chunk))
		}
		_, _ = p.out.Write(chunk)
		length -= len(chunk)
	}
	return nil
}

func (p pipe) sendHeader(kind byte, length int) {
	_, _ = p.out.Write(binary.BigEndian.AppendUint32(append(p.out.AvailableBuffer(), kind), uint32(length+4)))
}

// send writes a message whose body is the parts in turn.
func (p pipe) send(kind byte, parts ...[]byte) {
	length := 0
	for _, part := range parts {
		length += len(part)
	}
	p.sendHeader(kind, length)
	for _, part := range parts {
		_, _ = p.out.Write(part)
	}
}

// encode writes one of our own messages.
func (p pipe) encode(message pgproto3.Message) {
	encoded, _ := message.Encode(p.out.AvailableBuffer()) // fails only beyond Postgres's own limits
	_, _ = p.out.Write(encoded)
}

var nul = []byte{0}

// cutString splits a body after its first string.
func cutString(body []byte) (text, rest []byte) {
	text, rest, _ = bytes.Cut(body, nul)
	return text, rest
}
