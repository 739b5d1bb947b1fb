package proxy

import (
	"bytes"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"

	"freshet/rewrite"
)

// maxStatementBytes is the most of a statement that we hold, and so the most that we can rewrite.
const maxStatementBytes = 16 << 20

var errTooLarge = &pgconn.PgError{
	Code: "54000", Message: fmt.Sprintf("a statement of more than %d MB cannot name a stream table", maxStatementBytes>>20),
	Hint: "Pass large values as parameters, or send the statements one by one.",
}

// unkeptSQL fails as a statement does whose result has changed, upon which drivers prepare it again.
const unkeptSQL = `DO $$ BEGIN RAISE 'stream tables have changed since this large statement was prepared'
USING ERRCODE = 'feature_not_supported', HINT = 'Prepare it again.'; END $$`

// streamStatement relays a Query or Parse of any size in constant memory. By the time that it turns out to need
// rewriting most of it has gone, so it is left without its terminator, for which Postgres fails it unread.
func (s *session) streamStatement(kind byte, length int) error {
	s.requests.sendHeader(kind, length)
	start, err := s.requests.in.Peek(bufferBytes)
	if err != nil {
		return err
	}
	var name []byte
	unread := 0
	if kind == 'P' {
		name, start = cutString(start)
		name, unread = bytes.Clone(name), len(name)+1
	}
	p := &prepared{names: s.database.Names(), copies: s.firstToken(start).Is("copy"), parsed: newOutcome()}
	r := request{kind: kind, outcome: p.parsed}

	lookout := rewrite.Lookout{Dialect: s.dialect(), Names: p.names}
	for ends := false; !ends && r.refusal == nil; {
		if err := s.requests.copyBytes(unread, false); err != nil {
			return err
		}
		length -= unread
		piece, err := s.requests.in.Peek(min(length, bufferBytes))
		if err != nil {
			return err
		}
		text, _ := cutString(piece)
		unread, ends = len(piece), len(text) < len(piece) || len(piece) == length
		if lookout.Next(text) || ends && lookout.Next([]byte("\n")) {
			r.refusal = errTooLarge
		}
	}
	s.ledger.add(r)
	if err := s.requests.copyBytes(length, r.refusal != nil); err != nil {
		return err
	}
	if kind == 'P' {
		p.unkept = lookout.Reads && len(name) > 0
		s.remember(name, p)
	} else if p.copies {
		return s.await(r.outcome)
	}
	return nil
}
