package delta

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
)

// simplifyDefinition gives recomputes a cheaper query with the same rows, where one is known.
func (c *compiler) simplifyDefinition() {
	query := parseSelect(c.query.SQL)
	if hasLimit(query) || query.DistinctClause != nil || anyOccurs(query.SortClause, func(node *pg.Node) bool {
		return c.isSetReturning(node) || query.GroupClause == nil && c.isAggregate(node)
	}) {
		return
	}
	sorted := query.SortClause != nil
	query.SortClause = nil // a table keeps no order
	if counted := countOverDistinct(query); counted != "" {
		c.definition = "(" + counted + ")"
	} else if sorted {
		c.definition = "(" + selectSQL(query) + ")"
	}
}

// countOverDistinct turns a query of group keys and count(DISTINCT x) into a count over SELECT DISTINCT, and
// returns "" for any other. Postgres can hash that, and in parallel, while a DISTINCT aggregate always sorts.
func countOverDistinct(query *pg.SelectStmt) string {
	if query.HavingClause != nil || slices.ContainsFunc(query.GroupClause, func(key *pg.Node) bool {
		return key.GetGroupingSet() != nil || key.GetRowExpr() != nil || key.GetAConst() != nil || !isOneValue(key)
	}) {
		return ""
	}
	var keys, targets []string
	for i := range query.GroupClause {
		keys = append(keys, fmt.Sprint("key", i))
	}
	var counted *pg.Node
	for _, target := range targetsOf(query) {
		call := target.GetFuncCall()
		if i := slices.IndexFunc(query.GroupClause, func(key *pg.Node) bool { return proto.Equal(key, target) }); i >= 0 {
			targets = append(targets, keys[i])
		} else if len(call.GetFuncname()) == 1 && functionName(call) == "count" && call.AggDistinct && call.AggFilter == nil &&
			(counted == nil || proto.Equal(counted, call.Args[0])) && isOneValue(call.Args[0]) {
			targets, counted = append(targets, "pg_catalog.count(counted)"), call.Args[0]
		} else {
			return ""
		}
	}
	if counted == nil {
		return ""
	}
	distinct := newSelect(append(slices.Clone(query.GroupClause), counted)...)
	distinct.WithClause, distinct.FromClause, distinct.WhereClause = query.WithClause, query.FromClause, query.WhereClause
	distinct.DistinctClause = []*pg.Node{{}}
	return fmt.Sprintf("SELECT %s FROM (%s) d (%s)%s", list(targets...), selectSQL(distinct), list(list(keys...), "counted"), clause("GROUP BY", list(keys...)))
}

// isOneValue is false for t.*, which as a target would stand for many columns.
func isOneValue(expression *pg.Node) bool {
	return !slices.ContainsFunc(expression.GetColumnRef().GetFields(), func(field *pg.Node) bool { return field.GetAStar() != nil })
}
