package delta

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"freshet/rewrite/syntax"
)

// Slicing lets a read of one value of a column pass over the changes to all others. slice holds the column's name and the value as text.
type Slicing struct {
	// Test is the condition that a row of the one buffer may concern the slice.
	Test string
	// Filtered is set if the result leaves out values that the source has, and which a reader could so probe for.
	Filtered bool
}

// plainSpellings matches the one way in which each type prints a value. A value that is spelled otherwise slices nothing off.
var plainSpellings = map[string]string{
	"int2": integerSpelling, "int4": integerSpelling, "int8": integerSpelling, "uuid": "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$",
}

const integerSpelling = "^(0|-?[1-9][0-9]*)$"

// readSlicing looks for columns that come unchanged from the one table of a query in which no row affects those with another value.
func (c *compiler) readSlicing() {
	query := parseSelect(c.query.SQL)
	if len(query.FromClause) != 1 || query.FromClause[0].GetRangeVar() == nil || query.WithClause != nil || hasLimit(query) || c.query.Clocked ||
		slices.ContainsFunc(query.DistinctClause, func(key *pg.Node) bool { return key.Node != nil }) ||
		slices.ContainsFunc(syntax.Find[*pg.Node](query), func(n *pg.Node) bool { return n.GetSubLink() != nil || n.GetGroupingSet() != nil || isWindowCall(n) }) {
		return
	}
	table := query.FromClause[0].GetRangeVar()
	source := c.lookUp(table)
	if source == nil || source.View != "" || table.GetAlias().GetColnames() != nil {
		return
	}
	var cases []string
	for i, target := range targetsOf(query) {
		parts, column := syntax.Strings(target.GetColumnRef().GetFields()), c.query.Columns[i]
		if len(parts) == 0 || source.Buffer.Attnums[parts[len(parts)-1]] == 0 || !column.Exact || column.Domain {
			continue
		}
		when := fmt.Sprintf("WHEN %s THEN ", syntax.QuoteText(column.Name))
		if attnum := source.Buffer.Attnums[parts[len(parts)-1]]; column.Builtin == "text" || column.Builtin == "varchar" {
			// Compared with a char value, trailing spaces do not count.
			cases = append(cases, when+fmt.Sprintf("rtrim(a%d) = rtrim(slice[2])", attnum))
		} else if spelling := plainSpellings[column.Builtin]; spelling != "" {
			cases = append(cases, when+fmt.Sprintf("a%d::text = slice[2] OR (SELECT slice[2] !~ '%s')", attnum, spelling))
		}
	}
	if len(cases) > 0 {
		c.shape.Slicing = &Slicing{
			Test:     "(slice IS NULL OR w = 0 OR CASE slice[1] " + strings.Join(cases, " ") + " ELSE true END)",
			Filtered: query.WhereClause != nil || query.HavingClause != nil || anyOccurs(query.TargetList, c.isSetReturning),
		}
	}
}
