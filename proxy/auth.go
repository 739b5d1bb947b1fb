package proxy

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/xdg-go/scram"
)

const (
	// maxLoginBytes is Postgres's own limit on an answer to a challenge.
	maxLoginBytes = 65_535
	boundSCRAM    = "SCRAM-SHA-256-PLUS"
)

// authenticate relays the exchange until Postgres has accepted the client.
func (s *session) authenticate(client *arrival) error {
	for challenged := false; ; challenged = true {
		method, challenge, err := s.nextChallenge()
		if err != nil {
			return err
		}
		if method == pgproto3.AuthTypeOk && !challenged && !client.isLocal() {
			// Postgres sees our address, so a trust or peer rule meant for this host would admit anyone.
			return &pgconn.PgError{
				Code: "28000", Message: "the database server did not ask this remote client for a password",
				Hint: "Require a password for Freshet's address in pg_hba.conf.",
			}
		}
		if upstream, secured := s.server.(*tls.Conn); secured && method == pgproto3.AuthTypeSASL && bytes.Contains(challenge, []byte(boundSCRAM)) {
			// SCRAM binds to the server's certificate. A client that sees another can neither bind nor, over TLS, decline to.
			channel := upstream.ConnectionState()
			if !client.isSecured() {
				challenge = bytes.Replace(challenge, []byte(boundSCRAM+"\x00"), nil, 1)
			} else if !bytes.Equal(client.certificate, channel.PeerCertificates[0].Raw) {
				if err := s.answerForClient(&channel); err != nil {
					return err
				}
				continue
			}
		}
		s.replies.send('R', binary.BigEndian.AppendUint32(nil, method), challenge)
		if method == pgproto3.AuthTypeOk {
			return nil
		} else if method != pgproto3.AuthTypeSASLFinal {
			answer, err := s.nextAnswer()
			if err != nil {
				return err
			}
			s.requests.send('p', answer)
		}
	}
}

// nextChallenge relays the server's messages up to one about authentication. It is valid until the next.
func (s *session) nextChallenge() (method uint32, challenge []byte, err error) {
	if err := s.requests.out.Flush(); err != nil {
		return 0, nil, err
	}
	for {
		kind, length, err := s.replies.header()
		if err != nil {
			return 0, nil, err
		}
		body, err := s.replies.body(length)
		if err != nil {
			return 0, nil, err
		} else if kind == 'R' && len(body) >= 4 {
			return binary.BigEndian.Uint32(body), body[4:], nil
		}
		s.replies.send(kind, body)
	}
}

func (s *session) nextAnswer() ([]byte, error) {
	if err := s.replies.out.Flush(); err != nil {
		return nil, err
	}
	kind, length, err := s.requests.header()
	switch {
	case err != nil:
		return nil, err
	case kind != 'p':
		return nil, &pgconn.PgError{Code: "08P01", Message: "expected a password message"}
	case length > maxLoginBytes:
		return nil, errMessageLength
	}
	return s.requests.body(length)
}

// answerForClient asks for the password over the client's TLS, and proves it to Postgres by SCRAM bound to ours.
func (s *session) answerForClient(channel *tls.ConnectionState) error {
	s.replies.encode(&pgproto3.AuthenticationCleartextPassword{})
	answer, err := s.nextAnswer()
	if err != nil {
		return err
	}
	password, _ := cutString(answer)
	prover, err := scram.SHA256.NewClient("", string(password), "")
	if err != nil {
		// Postgres too takes a password as it is if it cannot be normalised. The error would quote it.
		prover, _ = scram.SHA256.NewClientUnprepped("", string(password), "")
	}
	binding, err := scram.NewTLSServerEndpointBinding(channel)
	if err != nil {
		return err
	}
	conversation := prover.WithMinIterations(1).NewConversationWithChannelBinding(binding)
	step, err := conversation.Step("")
	s.requests.encode(&pgproto3.SASLInitialResponse{AuthMechanism: boundSCRAM, Data: []byte(step)})
	for err == nil && !conversation.Done() {
		var challenge []byte
		if _, challenge, err = s.nextChallenge(); err != nil {
			return err
		}
		if step, err = conversation.Step(string(challenge)); step != "" {
			s.requests.send('p', []byte(step))
		}
	}
	if err != nil || !conversation.Valid() {
		return errors.Join(errors.New("the database server did not prove that it knows the password"), err)
	}
	return nil
}
