package proxy

import (
	"bytes"
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgproto3"

	"freshet/rewrite/syntax"
)

// query relays a message of the simple protocol.
func (s *session) query(ctx context.Context, length int) error {
	body, err := s.requests.body(length)
	if err != nil {
		return err
	}
	sql, _ := cutString(body)
	survey := s.survey(ctx, sql, s.database.Names())
	s.forgetDeallocated(sql)
	if !survey.NeedsCare() {
		return s.sendQuery(sql, request{})
	}
	sql = bytes.Clone(sql) // rewritten statements outlive the read buffer
	spans := s.dialect().Split(sql)
	if len(spans) > 1 || survey.MayLoad || survey.Disturbs {
		return s.runScript(ctx, sql, spans, len(spans) > 1 || survey.Disturbs)
	}
	text, r, err := s.translate(ctx, 'Q', sql)
	if errors.Is(err, errAborted) {
		s.endQuery(nil)
		return nil
	} else if err != nil {
		return err
	}
	return s.sendQuery(text, r)
}

// sendQuery sends a Query, and waits for its answer if it has an outcome or may start a COPY.
func (s *session) sendQuery(sql []byte, r request) error {
	if r.outcome == nil && s.firstToken(sql).Is("copy") {
		r.outcome = newOutcome()
	}
	r.kind = 'Q'
	s.noteReads(r.statement)
	s.ledger.add(r)
	s.requests.send('Q', sql, nul)
	if r.outcome == nil {
		return nil
	}
	return s.await(r.outcome)
}

func (s *session) firstToken(sql []byte) syntax.Token { return s.dialect().Scan(sql).Peek() }

// endQuery ends the answer to a Query that we have run in its place, with the command tag that it is owed.
func (s *session) endQuery(tag []byte) {
	s.sendHidden('C', &pgproto3.Close{ObjectType: 'S'}) // a Query ends the unnamed statement
	s.ledger.add(request{kind: 'S', heldTag: tag})
	s.requests.send('S')
}
