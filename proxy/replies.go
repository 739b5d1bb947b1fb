package proxy

import (
	"bytes"
	"cmp"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"freshet/realtime"
	"freshet/rewrite/syntax"
)

const (
	// loadCue is the SQLSTATE of the message with which stream DDL says that a load can be awaited.
	loadCue = "FR001"
	// fallbackCue is that of the message with which a read says that it has fallen back, and why.
	fallbackCue       = "FR007"
	activeTransaction = "25001"
	failedTransaction = "25P02"
	syntaxError       = "42601"
)

func (s *session) relayReplies() error {
	s.speaking.Lock()
	defer s.speaking.Unlock()
	defer s.running.Store(nil)
	var current request
	for {
		if err := s.awaitReply(); err != nil {
			return err
		}
		kind, length, err := s.replies.header()
		if err != nil {
			return err
		}
		if current.kind == 0 {
			current = s.ledger.take()
			s.openAnswer(&current)
		}
		s.endProgress(&current, kind)
		if err := s.relayReply(&current, kind, length); err != nil {
			return err
		}
		switch {
		case kind == 'E' && current.kind != 0 && !current.endsWithReady():
			s.ledger.skipToSync()
			current.finish(true)
		case completes(kind, current.kind):
			current.finish(false)
		default:
			continue
		}
		current = request{}
		s.ledger.answering.Store(false)
	}
}

// openAnswer sends what Postgres would have sent by now if it had run the client's script whole.
func (s *session) openAnswer(r *request) {
	if r.heldTag != nil {
		s.replies.send('C', r.heldTag)
	} else if r.endsOwnBlock {
		s.replies.encode(&pgproto3.NoticeResponse{
			Severity: "WARNING", SeverityUnlocalized: "WARNING", Code: "25P01", Message: "there is no transaction in progress",
		})
	}
}

// completes reports whether a reply is the last one to a request.
func completes(reply, request byte) bool {
	switch reply {
	case '1', '2', '3', 'Z':
		return true
	case 'T', 'n':
		return request == 'D'
	case 'C', 'I', 's':
		return request == 'E'
	}
	return false
}

func (s *session) relayReply(r *request, kind byte, length int) error {
	if kind == 'G' && r.outcome != nil {
		select {
		case r.outcome.copyIn <- struct{}{}:
		default: // a later COPY of the same text; the first cue is still unread
		}
	}
	tagged := kind == 'C' && !r.hidden && (r.holdTag || r.statement != nil && r.statement.Tag != "")
	if !r.hidden && !tagged && kind != 'E' && kind != 'N' && kind != 'S' && kind != 'Z' || kind == 'A' {
		return s.replies.forward(kind, length)
	}
	body, err := s.replies.body(length)
	if err != nil {
		return err
	}
	switch {
	case kind == 'E':
		return s.relayError(r, body)
	case kind == 'N':
		return s.relayNotice(r, body)
	case kind == 'S':
		s.noteSetting(body)
		s.replies.send(kind, body)
	case kind == 'Z' && length == 1:
		s.status.Store(uint32(body[0]))
		if !r.holdReady && !r.hidden {
			s.replies.send(kind, body)
		}
	case tagged:
		if r.statement != nil && r.statement.Tag != "" {
			body = append([]byte(r.statement.Tag), 0)
		}
		if r.holdTag {
			r.outcome.tag = bytes.Clone(body)
		} else {
			s.replies.send(kind, body)
		}
	case kind == 'D' && r.outcome != nil:
		var row pgproto3.DataRow
		err = row.Decode(body)
		values := make([]string, len(row.Values))
		for i, value := range row.Values {
			values[i] = string(value)
		}
		r.outcome.rows = append(r.outcome.rows, values)
	}
	return err
}

func (s *session) noteSetting(body []byte) {
	name, rest := cutString(body)
	value, _ := cutString(rest)
	switch string(name) {
	case "standard_conforming_strings":
		s.backslashEscapes.Store(string(value) == "off")
	case "client_encoding":
		s.encoding.Store(uint32(syntax.EncodingNamed(string(value))))
	}
}

func (s *session) relayError(r *request, body []byte) error {
	s.sawError.Store(true)
	if r.outcome != nil {
		r.outcome.failed.Store(true)
	}
	if r.statement == nil && r.refusal == nil && r.offset == 0 && !r.hidden {
		s.replies.send('E', body)
		return nil
	}
	var response pgproto3.ErrorResponse
	if err := response.Decode(body); err != nil {
		return err
	}
	failure := pgconn.ErrorResponseToPgError(&response)
	switch {
	// Postgres reads a statement before it looks at the transaction.
	case r.refusal != nil && (failure.Code != failedTransaction || r.refusal.Code == syntaxError) && response.SeverityUnlocalized == "ERROR":
		failure = new(*r.refusal)
	case r.statement != nil:
		r.statement.Explain(failure)
	case r.hidden && !r.quotesClient:
		failure.Position, failure.Where = 0, ""
	}
	if failure.Position > 0 {
		failure.Position += r.offset
	}
	s.replies.encode(errorResponse(failure, response.SeverityUnlocalized))
	return nil
}

func (s *session) relayNotice(r *request, body []byte) error {
	var notice pgproto3.NoticeResponse
	if err := notice.Decode(body); err != nil {
		return err
	}
	switch {
	case notice.Code == fallbackCue && r.statement != nil:
		for _, table := range r.statement.Reads {
			if fmt.Sprint(table.OID) == notice.Detail {
				s.database.NoteFallback(table.Qualified, realtime.Cause(notice.Message))
			}
		}
	case notice.Code == loadCue && r.collectLoads:
		s.addLoad(notice.Detail)
	case notice.Code == fallbackCue, notice.Code == activeTransaction && r.convertsBlock:
	default:
		s.replies.send('N', body)
	}
	return nil
}

func errorResponse(e *pgconn.PgError, severity string) *pgproto3.ErrorResponse {
	return &pgproto3.ErrorResponse{
		Severity: cmp.Or(e.Severity, severity), SeverityUnlocalized: severity, Code: e.Code, Message: e.Message, Detail: e.Detail, Hint: e.Hint,
		Position: e.Position, InternalPosition: e.InternalPosition, InternalQuery: e.InternalQuery, Where: e.Where,
		SchemaName: e.SchemaName, TableName: e.TableName, ColumnName: e.ColumnName, DataTypeName: e.DataTypeName,
		ConstraintName: e.ConstraintName, File: e.File, Line: e.Line, Routine: e.Routine,
	}
}
