// Package rewrite turns a client's SQL into SQL for Postgres: stream DDL into calls, and reads of stream
// tables into stored rows plus pending changes. It does no I/O.
package rewrite

import (
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"

	"freshet/realtime"
	"freshet/rewrite/syntax"
)

// Dialect holds the session settings that change how text is read.
type Dialect struct {
	// BackslashEscapes is set when standard_conforming_strings is off.
	BackslashEscapes bool
	// SingleByte is set when the client encoding is not UTF-8.
	SingleByte bool
}

// scan returns a scanner at the first statement that is not empty.
func (d Dialect) scan(sql []byte) *syntax.Scanner {
	scanner := &syntax.Scanner{SQL: sql, BackslashEscapes: d.BackslashEscapes}
	skipWords(scanner, ";")
	return scanner
}

// Position returns the position that Postgres would report for a byte offset.
func (d Dialect) Position(sql []byte, offset int) int32 {
	if d.SingleByte {
		return int32(offset) + 1
	}
	return int32(utf8.RuneCount(sql[:offset])) + 1
}

// Names tells which identifiers may be the name of a stream table.
type Names interface {
	// Suspects may return true for any name, but must for each real-time stream table's.
	Suspects(name syntax.Token) bool
}

// Resolver returns the stream table that a name means in the client's session, or nil.
type Resolver func(name string) (*realtime.Table, error)

// Statement is what to send to Postgres in place of a client's statement.
type Statement struct {
	SQL []byte
	// Tag, if set, replaces the command tag.
	Tag string
	// Reads are the stream tables whose reads were rewritten.
	Reads []*realtime.Table
	// Defines is set when the statement may change what a name means.
	Defines bool
	// NewName is the name that the statement gives to a table by plain ALTER TABLE.
	NewName string

	dialect  Dialect
	original []byte
	edits    []edit
	ddl      *landmarks
}

// Rewrite translates one statement. An error that is the statement's own fault is a *pgconn.PgError.
func (d Dialect) Rewrite(sql []byte, names Names, resolve Resolver) (*Statement, error) {
	statement := &Statement{SQL: sql, dialect: d, original: sql}
	if isStreamDDL(*d.scan(sql)) {
		return statement, statement.translateDDL()
	}
	return statement, statement.rewriteReads(names, resolve)
}

// Explain makes an error of the rewritten statement refer to the text that the client sent.
func (s *Statement) Explain(failure *pgconn.PgError) {
	if s.ddl != nil {
		s.explainDDL(failure)
	} else if failure.Position > 0 {
		failure.Position = s.originalPosition(failure.Position)
	}
}
