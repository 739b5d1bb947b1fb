package rewrite

import (
	pg "github.com/pganalyze/pg_query_go/v6"

	"freshet/rewrite/syntax"
)

// queryStart returns the offset of the query in a statement that is one or wraps one.
func queryStart(scanner *syntax.Scanner) (offset int, found bool) {
	first := scanner.Next()
	switch {
	case first.IsAny("select", "with", "table", "values", "(", "insert", "update", "delete", "merge"):
		return first.Start, true
	case first.Is("explain"):
		if options := *scanner; options.Next().Is("(") && !options.Next().IsAny("select", "with", "table", "values", "(") {
			skipPast(scanner, ")")
		}
		skipWords(scanner, "analyze", "analyse", "verbose")
		return queryStart(scanner)
	case first.Is("copy"):
		scanner.Next() // the parenthesis of a query, or a name
		return scanner.Peek().Start, true
	case first.Is("declare"):
		return queryAfter(scanner, "for")
	case first.Is("prepare"):
		return queryAfter(scanner, "as")
	case first.Is("create"):
		skipWords(scanner, "or", "replace", "global", "local", "temp", "temporary", "unlogged", "materialized", "recursive")
		if scanner.Next().IsAny("view", "table") {
			return queryAfter(scanner, "as")
		}
	}
	return 0, false
}

// queryAfter looks for a query after a keyword that stands outside all parentheses.
func queryAfter(scanner *syntax.Scanner, keyword string) (offset int, found bool) {
	depth := 0
	for token := scanner.Next(); token.Kind != syntax.End; token = scanner.Next() {
		switch {
		case token.Is("("):
			depth++
		case token.Is(")"):
			depth--
		case token.Is(keyword) && depth == 0:
			return queryStart(scanner)
		}
	}
	return 0, false
}

// innerQuery returns the node that starts at queryStart's offset, or the COPY of a table.
func innerQuery(node *pg.Node) *pg.Node {
	for _, wrapped := range []*pg.Node{
		node.GetExplainStmt().GetQuery(), node.GetCopyStmt().GetQuery(), node.GetDeclareCursorStmt().GetQuery(),
		node.GetPrepareStmt().GetQuery(), node.GetViewStmt().GetQuery(), node.GetCreateTableAsStmt().GetQuery(),
	} {
		if wrapped != nil {
			return innerQuery(wrapped)
		}
	}
	// CREATE RECURSIVE VIEW wraps the client's query in a WITH clause that is not in the text.
	if ctes := node.GetSelectStmt().GetWithClause().GetCtes(); len(ctes) == 1 && ctes[0].GetCommonTableExpr().Location < 0 {
		return ctes[0].GetCommonTableExpr().Ctequery
	}
	return node
}

func skipPast(scanner *syntax.Scanner, text string) {
	for token := scanner.Next(); token.Kind != syntax.End && !token.Is(text); {
		token = scanner.Next()
	}
}

func skipWords(scanner *syntax.Scanner, words ...string) {
	for scanner.Peek().IsAny(words...) {
		scanner.Next()
	}
}
