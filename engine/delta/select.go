package delta

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"freshet/rewrite/syntax"
)

// rename gives the columns at some positions the wanted names.
func rename(positions, wanted []string) []output {
	var outputs []output
	for i, name := range wanted {
		if name != "" {
			outputs = append(outputs, output{name, columnRef(positions[i])})
		}
	}
	return outputs
}

// sharedBlock is a compiled subquery that a second occurrence of the same text can use too.
type sharedBlock struct {
	text      string
	positions []string
	rows      *relation
}

// compileBlock compiles a subquery that uses no outer column. If it has no incremental plan, it alone is recomputed.
func (c *compiler) compileBlock(query *pg.SelectStmt, wanted []string) *relation {
	text := selectSQL(query)
	for _, block := range c.shared {
		if block.text != text {
			continue
		}
		if outputs := rename(block.positions, wanted); !slices.Contains(mapped(expressionsOf(outputs), columnName), "") {
			return c.project(block.rows, nil, outputs)
		}
	}
	var rows *relation
	if reason := c.attempt(func() {
		rows = c.compileSelect(query, wanted)
		c.describe("SELECT * FROM " + rows.name)
	}); reason != "" {
		all := slices.Clone(wanted)
		for i, name := range all {
			if name == "" {
				all[i] = c.newName("c")
			}
		}
		rows = c.recomputed(nonEmpty(wanted), fmt.Sprintf("SELECT %s FROM (%s) block%s", list(wanted...), text, aliases(all)), c.changesUnder(query))
		c.explain("subquery", "recomputed by itself when one of its tables changes: "+reason)
	}
	c.shared = append(c.shared, sharedBlock{text, wanted, rows})
	return rows
}

// changesUnder returns the conditions under which anything that a query reads has changed.
func (c *compiler) changesUnder(query *pg.SelectStmt) []string {
	var changed []string
	if slices.ContainsFunc(syntax.Find[*pg.Node](query), func(n *pg.Node) bool { return isClockCall(n) || functionName(n.GetFuncCall()) == "age" }) {
		changed = []string{"true"}
	}
	for _, table := range syntax.Find[*pg.RangeVar](query) {
		if source := c.lookUp(table); source != nil && source.View != "" {
			changed = union(changed, c.changesUnder(parseSelect(source.View)))
		} else if source != nil {
			changed = union(changed, c.anyChange(source, !table.Inh))
		}
	}
	return changed
}

// compileSelect compiles a query that uses no outer column. wanted names its columns by position; "" leaves one out.
func (c *compiler) compileSelect(query *pg.SelectStmt, wanted []string) *relation {
	switch {
	case query.WithClause != nil:
		refuse("it is recursive")
	case query.ValuesLists != nil:
		return c.values(query, wanted)
	case query.Larg != nil:
		rows, positions := c.setOperation(query, wanted)
		var order []sortKey
		for _, item := range query.SortClause {
			if hasLimit(query) {
				order = append(order, newSortKey(positions[item.GetSortBy().Node.GetAConst().GetIval().GetIval()-1], item.GetSortBy()))
			}
		}
		return c.project(c.limit(rows, order, query), nil, rename(positions, wanted))
	}
	return c.plainSelect(inlineWindows(query), wanted)
}

func valuesNames(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint("column", i+1)
	}
	return names
}

func (c *compiler) values(query *pg.SelectStmt, wanted []string) *relation {
	if slices.ContainsFunc(syntax.Find[*pg.Node](query), func(n *pg.Node) bool { return n.GetSubLink() != nil || isClockCall(n) }) {
		refuse("its VALUES are not constants")
	}
	return c.constant(nonEmpty(wanted), fmt.Sprintf("SELECT %s FROM (%s) item", targetList(rename(valuesNames(len(wanted)), wanted)), selectSQL(query)))
}

// plainSelect compiles the clauses of one SELECT in the order in which SQL evaluates them.
func (c *compiler) plainSelect(query *pg.SelectStmt, wanted []string) *relation {
	s, g := newScope(nil, 0), &group{}
	c.readSelect(query, s, g)
	distinct := len(query.DistinctClause) == 1 && query.DistinctClause[0].Node == nil

	// above holds every expression that is evaluated after grouping; the others remember their place in it.
	var above []*pg.Node
	place := func(expression *pg.Node) int {
		above = append(above, c.resolve(expression, s))
		return len(above) - 1
	}
	targets := make([]int, len(wanted))
	for i, target := range targetsOf(query) {
		if targets[i] = -1; wanted[i] != "" || distinct || occurs(target, c.isSetReturning) {
			targets[i] = place(target)
		}
	}
	var distinctOn, sorted []int
	if !distinct {
		distinctOn = mapped(query.DistinctClause, place)
	}
	if hasLimit(query) || len(distinctOn) > 0 {
		sorted = mapped(query.SortClause, func(item *pg.Node) int { return place(item.GetSortBy().Node) })
	}
	having := c.resolveCondition(query.HavingClause, s)
	groupBy := mapped(query.GroupClause, func(item *pg.Node) *pg.Node { return c.resolve(item, s) })

	g.early = c.newPreaggregation(slices.Concat(above, having, groupBy))
	rows := c.buildGroup(g, references(slices.Concat(above, having, groupBy)...))
	if c.isGrouped(query) {
		var lifted []*pg.Node
		rows, lifted = c.group(rows, groupBy, query.GroupDistinct, g.early.over(slices.Concat(above, having)))
		above, having = lifted[:len(above)], lifted[len(above):]
		rows = c.evaluate(rows, having, passThrough(among(rows.columns, references(above...))))
	}
	rows, above = c.windows(rows, above)

	computed := &columnSet{compiler: c}
	names := mapped(above, computed.add)
	rows = c.evaluate(rows, nil, computed.outputs)
	var order []sortKey
	for i, position := range sorted {
		order = append(order, newSortKey(names[position], query.SortClause[i].GetSortBy()))
	}
	if distinct {
		rows = c.folded(rows, rows.columns, nil)
	} else if len(distinctOn) > 0 {
		rows = c.distinctOn(rows, union(mapped(distinctOn, func(position int) string { return names[position] })), order)
	}
	names = append([]string{""}, names...)
	return c.project(c.limit(rows, order, query), nil, rename(mapped(targets, func(position int) string { return names[position+1] }), wanted))
}
