package rewrite

import (
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"freshet/rewrite/syntax"
)

// usage is the hint for a syntax error in each statement.
var usage = map[string]string{
	"create":  "CREATE [OR REPLACE] STREAM TABLE [IF NOT EXISTS] name [(column, ...)] [WITH (option = value, ...)] AS query [WITH [NO] DATA]",
	"alter":   "ALTER STREAM TABLE [IF EXISTS] name SET (option = value, ...) | RESET (option, ...) | SUSPEND | RESUME | RENAME TO name | SET SCHEMA name | OWNER TO role",
	"refresh": "REFRESH STREAM TABLE name [FULL]",
	"drop":    "DROP STREAM TABLE [IF EXISTS] name [, ...] [CASCADE | RESTRICT]",
	"show":    "SHOW STREAM TABLES",
	"explain": "EXPLAIN STREAM TABLE name",
}

// isStreamDDL reports whether the scanner stands before a statement about stream tables.
func isStreamDDL(scanner syntax.Scanner) bool {
	verb := scanner.Next()
	if !verb.IsAny("create", "alter", "refresh", "drop", "show", "explain") {
		return false
	}
	if verb.Is("create") {
		skipWords(&scanner, "or", "replace")
	}
	return scanner.Next().Is("stream") && scanner.Next().IsAny("table", "tables")
}

// landmarks are the places in stream DDL to which Postgres's errors can be traced.
type landmarks struct {
	query       string
	queryOffset int
	names       map[string]int
	options     map[string]int
}

// translateDDL makes the statement one call, which runs with the client's rights and in its transaction.
func (s *Statement) translateDDL() error {
	s.ddl = &landmarks{names: map[string]int{}, options: map[string]int{}}
	p := &ddlParser{statement: s, scanner: s.dialect.scan(s.original)}
	p.verb = p.scanner.Next().Name()
	s.Tag, s.Defines = strings.ToUpper(p.verb)+" STREAM TABLE", p.verb != "refresh"
	var call string
	switch p.verb {
	case "create":
		call = p.create()
	case "alter":
		call = p.alter()
	case "refresh":
		p.expect("stream", "table")
		call = fmt.Sprintf("CALL freshet_internal.refresh_table(%s, %t)", p.tableName(), p.accept("full"))
	case "drop":
		call = p.drop()
	case "show":
		p.expect("stream", "tables")
		s.Tag += "S"
		call = "SELECT schema, name, status, refresh_mode, schedule, materialized_only, staleness, pending_changes, last_error" +
			" FROM freshet.stream_tables ORDER BY 1, 2"
	case "explain":
		p.expect("stream", "table")
		call = fmt.Sprintf("SELECT * FROM freshet_internal.explain(freshet_internal.lookup(%s))", p.tableName())
	}
	skipWords(p.scanner, ";")
	if p.scanner.Peek().Kind != syntax.End {
		p.fail()
	}
	if p.failure != nil {
		return p.failure
	}
	s.SQL = []byte(call)
	return nil
}

func (p *ddlParser) create() string {
	ifExists := "fail"
	if p.accept("or", "replace") {
		ifExists = "replace"
	}
	p.expect("stream", "table")
	if ifExists == "fail" && p.accept("if", "not", "exists") {
		ifExists = "skip"
	}
	name, columns, options := p.tableName(), "NULL", "'{}'"
	if p.accept("(") {
		columns = "ARRAY[" + p.list(func() string {
			return "(pg_catalog.parse_ident(" + syntax.QuoteText(string(p.identifier().Text)) + "))[1]"
		}) + "]"
		p.expect(")")
	}
	if p.accept("with") {
		options = p.options(true)
	}
	p.expect("as")
	query, withData := p.query()
	return fmt.Sprintf("CALL freshet_internal.create_table(%s, %s, %s, %s, '%s', %t)",
		name, columns, syntax.QuoteText(query), options, ifExists, withData)
}

func (p *ddlParser) alter() string {
	p.expect("stream", "table")
	missingOK, name := p.accept("if", "exists"), p.tableName()
	call := func(action, argument string) string {
		return fmt.Sprintf("CALL freshet_internal.alter_table(%s, %t, '%s', %s)", name, missingOK, action, argument)
	}
	for _, action := range []string{"rename to", "set schema", "owner to"} {
		if p.accept(strings.Fields(action)...) {
			return call(strings.ToUpper(action), syntax.QuoteText(string(p.identifier().Text)))
		}
	}
	switch {
	case p.accept("set"):
		return call("SET", p.options(true)+"::text")
	case p.accept("reset"):
		return call("SET", p.options(false)+"::text")
	case p.accept("suspend"):
		return call("SUSPEND", "NULL")
	}
	p.expect("resume")
	return call("RESUME", "NULL")
}

func (p *ddlParser) drop() string {
	p.expect("stream", "table")
	missingOK, names := p.accept("if", "exists"), p.list(p.tableName)
	cascade := !p.accept("restrict") && p.accept("cascade")
	return fmt.Sprintf("CALL freshet_internal.drop_tables(ARRAY[%s], %t, %t)", names, missingOK, cascade)
}

// explainDDL moves an error from inside our functions to the part of the statement that caused it.
func (s *Statement) explainDDL(failure *pgconn.PgError) {
	at := func(offset int) int32 { return s.dialect.Position(s.original, offset) }
	if offset, ok := s.ddl.options[failure.ColumnName]; ok {
		failure.Position, failure.ColumnName = at(offset), ""
	} else if offset, ok := s.ddl.names[failure.TableName]; ok {
		failure.Position, failure.TableName = at(offset), ""
	} else if failure.Position = 0; s.ddl.query != "" {
		failure.Position = at(s.ddl.queryOffset)
		if failure.InternalQuery == s.ddl.query {
			failure.Position += max(failure.InternalPosition, 1) - 1
		}
	}
	failure.InternalQuery, failure.InternalPosition, failure.Where = "", 0, ""
}
