// Package rewrite turns a client's SQL into SQL for Postgres: stream DDL into calls, and reads of stream
// tables into stored rows plus pending changes. It does no I/O.
package rewrite

import (
	"errors"

	"github.com/jackc/pgx/v5/pgconn"

	"freshet/realtime"
	"freshet/rewrite/syntax"
)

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

	dialect  Dialect
	original []byte
	edits    []edit
	ddl      *landmarks
}

// Unparsed is the error for a statement that Postgres may yet understand. It must not get it if it names a stream table.
type Unparsed struct {
	*pgconn.PgError
	// Suspects are the names in it that may be stream tables'. With Escaped set, any may be.
	Suspects []string
	Escaped  bool
}

func (u *Unparsed) Unwrap() error { return u.PgError }

// Rewrite translates one statement. An error that is the statement's own fault is or wraps a *pgconn.PgError.
func (d Dialect) Rewrite(sql []byte, names Names, resolve Resolver) (*Statement, error) {
	statement := &Statement{SQL: sql, dialect: d, original: sql}
	if isStreamDDL(*d.scan(sql)) {
		return statement, statement.translateDDL()
	}
	return statement, statement.rewriteReads(names, resolve)
}

// HasSyntaxError reports whether a statement that is not stream DDL breaks the grammar that we know.
func (d Dialect) HasSyntaxError(sql []byte) bool {
	if isStreamDDL(d.Scan(sql)) {
		return false
	}
	_, err := syntax.Parse(d.parsable(sql))
	failure, failed := errors.AsType[*pgconn.PgError](err)
	return failed && failure.Code == "42601"
}

// Explain makes an error of the rewritten statement refer to the text that the client sent.
func (s *Statement) Explain(failure *pgconn.PgError) {
	if s.ddl != nil {
		s.explainDDL(failure)
	} else if failure.Position > 0 {
		failure.Position = s.originalPosition(failure.Position)
	}
}
