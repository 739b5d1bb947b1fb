package rewrite

import (
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"freshet/rewrite/syntax"
)

// ddlParser reads the parts of stream DDL and returns them as SQL values. It keeps its first failure.
type ddlParser struct {
	statement *Statement
	scanner   *syntax.Scanner
	verb      string
	failure   *pgconn.PgError
}

// fail reports a syntax error at the next token.
func (p *ddlParser) fail() {
	token := p.scanner.Peek()
	message := "syntax error at end of input"
	if token.Kind != syntax.End {
		message = fmt.Sprintf(`syntax error at or near "%s"`, token.Text)
	}
	p.refuse(token, "42601", message)
}

func (p *ddlParser) refuse(at syntax.Token, code, message string) {
	if p.failure == nil {
		p.failure = &pgconn.PgError{
			Code: code, Message: message, Hint: "Use " + usage[p.verb] + ".",
			Position: p.statement.dialect.Position(p.statement.original, at.Start),
		}
	}
}

// accept consumes a run of keywords if all of it is there.
func (p *ddlParser) accept(keywords ...string) bool {
	ahead := *p.scanner
	for _, keyword := range keywords {
		if !ahead.Next().Is(keyword) {
			return false
		}
	}
	*p.scanner = ahead
	return true
}

func (p *ddlParser) expect(keywords ...string) {
	for _, keyword := range keywords {
		if !p.accept(keyword) {
			p.fail()
		}
	}
}

func (p *ddlParser) identifier() syntax.Token {
	if token := p.scanner.Peek(); !token.IsName() || token.IsAny("as", "with") {
		p.fail()
	}
	return p.scanner.Next()
}

func (p *ddlParser) list(item func() string) string {
	items := []string{item()}
	for p.accept(",") {
		items = append(items, item())
	}
	return strings.Join(items, ", ")
}

func (p *ddlParser) tableName() string {
	first := p.identifier()
	name := string(first.Text)
	for p.accept(".") {
		name += "." + string(p.identifier().Text)
	}
	p.statement.ddl.names[name] = first.Start
	return syntax.QuoteText(name)
}

// options reads (name = value, …), or without values (name, …), as a jsonb expression.
func (p *ddlParser) options(withValues bool) string {
	p.expect("(")
	pairs := p.list(func() string {
		option := p.identifier()
		if _, repeated := p.statement.ddl.options[option.Name()]; repeated {
			p.refuse(option, "22023", fmt.Sprintf(`option "%s" specified more than once`, option.Name()))
		}
		p.statement.ddl.options[option.Name()] = option.Start
		value := "NULL"
		if withValues {
			value = p.optionValue()
		}
		return syntax.QuoteText(option.Name()) + ", " + value
	})
	p.expect(")")
	return "pg_catalog.jsonb_build_object(" + pairs + ")"
}

func (p *ddlParser) optionValue() string {
	if !p.accept("=") {
		return "'true'"
	}
	switch token := p.scanner.Peek(); token.Kind {
	case syntax.String:
		return string(p.scanner.Next().Text)
	case syntax.Word, syntax.QuotedName, syntax.Number:
		return syntax.QuoteText(p.scanner.Next().Name())
	case syntax.Symbol, syntax.End:
	}
	p.fail()
	return ""
}

// query reads to the end of the statement, less a closing WITH [NO] DATA.
func (p *ddlParser) query() (text string, withData bool) {
	first := p.scanner.Peek()
	if !first.IsAny("select", "with", "table", "values", "(") {
		p.fail()
		return "", false
	}
	end, withData := first.Start, true
	for token := first; token.Kind != syntax.End && !token.Is(";"); token = p.scanner.Peek() {
		before := *p.scanner
		if noData := p.accept("with", "no", "data"); noData || p.accept("with", "data") {
			if next := p.scanner.Peek(); next.Kind == syntax.End || next.Is(";") {
				withData = !noData
				break
			}
			*p.scanner = before
		}
		end = p.scanner.Next().End()
	}
	text = string(p.statement.original[first.Start:end])
	p.statement.ddl.query, p.statement.ddl.queryOffset = text, first.Start
	return text, withData
}
