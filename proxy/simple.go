package proxy

import (
	"bytes"
	"context"
	"errors"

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
	if !survey.NeedsRewrite() && !survey.MayLoad {
		return s.sendQuery(sql, request{})
	}
	sql = bytes.Clone(sql) // rewritten statements outlive the read buffer
	spans := s.dialect().Split(sql)
	if len(spans) > 1 || survey.MayLoad {
		return s.runScript(ctx, sql, spans)
	}
	text, r, err := s.translate(ctx, 'Q', sql)
	if errors.Is(err, errAborted) {
		s.sendReady()
		return nil
	} else if err != nil {
		return err
	}
	return s.sendQuery(text, r)
}

// sendQuery sends a Query, and waits for its answer if it has an outcome or may start a COPY.
func (s *session) sendQuery(sql []byte, r request) error {
	if r.outcome == nil && firstToken(sql).Is("copy") {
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

func firstToken(sql []byte) syntax.Token {
	for scanner := (syntax.Scanner{SQL: sql}); ; {
		if token := scanner.Next(); !token.Is(";") {
			return token
		}
	}
}

// runScript runs the statements of a Query one at a time, since each can change what the names in the next
// mean. A transaction block of ours stands in for the implicit one that Postgres would put around them.
func (s *session) runScript(ctx context.Context, sql []byte, spans [][2]int) error {
	ok, err := s.syncQuietly()
	var last request
	ownBlock := false
	for _, span := range spans {
		if err != nil || !ok {
			break
		}
		text := sql[span[0]:span[1]]
		begins := firstToken(text).IsAny("begin", "start")
		if len(spans) > 1 && s.isIdle() && !begins {
			if ownBlock, err = s.runOwn(request{}, "BEGIN"); !ownBlock {
				break
			}
		}
		last, ok, err = s.runStep(ctx, text, func(r *request) {
			r.offset = s.dialect().Position(sql, span[0]) - 1
			r.convertsBlock = begins && ownBlock
			r.holdTag = len(spans) == 1 && s.isIdle()
		})
		if ownBlock = ownBlock && !s.isIdle() && (!begins || !ok); !ownBlock && !s.isIdle() {
			s.takeLoads() // inside the client's own block nobody waits
		}
	}
	if err == nil && ownBlock {
		_, err = s.runOwn(request{}, map[bool]string{true: "COMMIT", false: "ROLLBACK"}[ok])
	}
	if !last.holdTag {
		last.statement = nil
	}
	if !ok {
		s.takeLoads()
	}
	if err == nil {
		err = s.awaitLoads(last.statement)
	}
	s.sendReady()
	return err
}

// runStep runs one statement of a script, and reports whether it succeeded.
func (s *session) runStep(ctx context.Context, sql []byte, place func(*request)) (request, bool, error) {
	text, r, err := s.translate(ctx, 'Q', sql)
	if err != nil {
		return r, false, ignoreAborted(err)
	}
	r.holdReady, r.outcome = true, newOutcome()
	place(&r)
	err = s.sendQuery(text, r)
	return r, !r.outcome.failed.Load(), err
}
