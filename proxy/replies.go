package proxy

import (
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

const (
	// loadCue is the SQLSTATE of the message with which stream DDL says that a load can be awaited.
	loadCue           = "FR001"
	activeTransaction = "25001"
	failedTransaction = "25P02"
)

func (s *session) relayReplies() error {
	var current request
	for {
		kind, length, err := s.replies.header()
		if err != nil {
			return err
		}
		if current.kind == 0 {
			current = s.ledger.take()
		}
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
	tagged := kind == 'C' && r.statement != nil && r.statement.Tag != ""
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
	case tagged && (!r.holdTag || !s.hasLoads()):
		s.replies.send(kind, []byte(r.statement.Tag), nul)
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
		s.singleByte.Store(string(value) != "UTF8" && string(value) != "UNICODE")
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
	case r.refusal != nil && failure.Code != failedTransaction && response.SeverityUnlocalized == "ERROR":
		failure = r.refusal
	case r.statement != nil:
		r.statement.Explain(failure)
	case r.hidden:
		failure.Position, failure.Where = 0, ""
	}
	if failure.Position > 0 {
		failure.Position += r.offset
	}
	s.replies.encode(errorResponse(failure, response.SeverityUnlocalized))
	return nil
}

func (s *session) relayNotice(r *request, body []byte) error {
	if r.collectLoads || r.convertsBlock {
		var notice pgproto3.NoticeResponse
		if err := notice.Decode(body); err != nil {
			return err
		}
		if r.collectLoads && notice.Code == loadCue {
			s.addLoad(notice.Detail)
			return nil
		}
		if r.convertsBlock && notice.Code == activeTransaction {
			return nil
		}
	}
	s.replies.send('N', body)
	return nil
}

func errorResponse(e *pgconn.PgError, severity string) *pgproto3.ErrorResponse {
	if e.Severity == "" {
		e.Severity = severity
	}
	return &pgproto3.ErrorResponse{
		Severity: e.Severity, SeverityUnlocalized: severity, Code: e.Code, Message: e.Message, Detail: e.Detail, Hint: e.Hint,
		Position: e.Position, InternalPosition: e.InternalPosition, InternalQuery: e.InternalQuery, Where: e.Where,
		SchemaName: e.SchemaName, TableName: e.TableName, ColumnName: e.ColumnName, DataTypeName: e.DataTypeName,
		ConstraintName: e.ConstraintName, File: e.File, Line: e.Line, Routine: e.Routine,
	}
}
