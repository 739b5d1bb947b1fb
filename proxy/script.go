package proxy

import (
	"context"

	"github.com/jackc/pgx/v5/pgproto3"

	"freshet/rewrite/syntax"
)

// script runs the statements of a Query one at a time, since each can change what the names in the next mean.
// A transaction block of ours stands in for the implicit one that Postgres would put around them.
type script struct {
	*session
	sql []byte
	// inOwnBlock is set while that block is open, and failed once the client has been sent an error.
	inOwnBlock, failed bool
	last               request
}

func (s *session) runScript(ctx context.Context, sql []byte, spans [][2]int, needsBlock bool) error {
	run := script{session: s, sql: sql}
	err := run.note(s.syncQuietly())
	if err == nil && len(spans) > 1 {
		err = run.checkSyntax(spans)
	}
	for i, span := range spans {
		if err == nil && !run.failed {
			err = run.step(ctx, span, needsBlock, i == len(spans)-1)
		}
	}
	if err == nil && run.failed {
		err = run.endOwnBlock("ROLLBACK")
	} else if err == nil {
		err = run.endOwnBlock("COMMIT")
	}
	if run.failed {
		s.takeLoads()
	} else if err == nil {
		err = run.note(s.awaitLoads(run.last.statement))
	}
	if err != nil || run.failed {
		s.endQuery(nil)
	} else {
		s.endQuery(run.last.outcome.tag)
	}
	return err
}

func (r *script) note(succeeded bool, err error) error {
	r.failed = r.failed || !succeeded
	return err
}

func (r *script) offset(span [2]int) int32 { return r.dialect().Position(r.sql, span[0]) - 1 }

// checkSyntax keeps a script with a syntax error from running at all, as Postgres does. Postgres has the last word on it.
func (r *script) checkSyntax(spans [][2]int) error {
	for _, span := range spans {
		if text := r.sql[span[0]:span[1]]; !r.failed && r.dialect().HasSyntaxError(text) {
			parsed := newOutcome()
			r.ledger.add(request{kind: 'P', hidden: true, quotesClient: true, offset: r.offset(span), outcome: parsed})
			r.requests.encode(&pgproto3.Parse{Query: string(text)})
			if _, err := r.syncQuietly(); err != nil {
				return err
			}
			r.failed = parsed.failed.Load()
		}
	}
	return nil
}

func (r *script) endOwnBlock(command string) error {
	if !r.inOwnBlock {
		return nil
	}
	r.inOwnBlock = false
	return r.note(r.runOwn(request{}, command))
}

func (r *script) step(ctx context.Context, span [2]int, needsBlock, isLast bool) (err error) {
	sql := r.sql[span[0]:span[1]]
	control := controlOf(r.dialect().Scan(sql))
	if control == needsRealBlock {
		err = r.endOwnBlock("ROLLBACK") // so that Postgres refuses it
	} else if control == none && needsBlock && r.isIdle() {
		err = r.note(r.runOwn(request{}, "BEGIN"))
		r.inOwnBlock = !r.failed
	}
	if err != nil || r.failed {
		return err
	}
	text, sent, err := r.translate(ctx, 'Q', sql)
	if err != nil {
		return r.note(false, ignoreAborted(err))
	}
	sent.holdReady, sent.holdTag, sent.offset, sent.outcome = true, isLast, r.offset(span), newOutcome()
	sent.convertsBlock, sent.endsOwnBlock = r.inOwnBlock && control == begins, r.inOwnBlock && control == ends
	err = r.sendQuery(text, sent)
	r.last, r.failed = sent, sent.outcome.failed.Load()
	if r.inOwnBlock = r.inOwnBlock && !r.isIdle() && (control != begins || r.failed); !r.inOwnBlock && !r.isIdle() {
		r.takeLoads() // inside the client's own block nobody waits
	}
	if err != nil || r.failed || !sent.disturbs {
		return err
	}
	r.database.ExpectChange()
	return r.note(r.runOwn(request{}, followDDL))
}

// control is what a statement does to a transaction block.
type control int

const (
	none control = iota
	begins
	ends
	needsRealBlock
)

func controlOf(scanner syntax.Scanner) control {
	verb := scanner.Next()
	switch {
	case verb.IsAny("begin", "start"):
		return begins
	case verb.IsAny("savepoint", "release"):
		return needsRealBlock
	case !verb.IsAny("commit", "end", "rollback", "abort"):
		return none
	}
	if scanner.Peek().IsAny("work", "transaction") {
		scanner.Next()
	}
	if next := scanner.Next(); next.Is("prepared") {
		return none
	} else if next.Is("to") || next.Is("and") && scanner.Next().Is("chain") {
		return needsRealBlock
	}
	return ends
}
