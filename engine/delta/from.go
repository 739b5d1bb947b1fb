package delta

import (
	"cmp"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"freshet/rewrite/syntax"
)

// group is an inner join that has been read but not yet built. Building waits until every reference has
// been resolved, so that each input computes only the columns in use.
type group struct {
	inputs    []*input
	conjuncts []*pg.Node
	// inline holds the FROM items of a correlated subquery that use outer columns.
	inline []inlineItem
	// early is set if the query above may be aggregated before the join.
	early *preaggregation
}

// input is one item of a group.
type input struct {
	// offers returns the columns that references have asked for so far.
	offers func() []string
	build  func(needed []string) *relation
	// lateral is set instead of build if the item uses the columns of those before it.
	lateral *lateral
	// outer is set if the item is an outer join.
	outer *outerJoin
}

// inlineItem is a FROM item, and the number of inputs that stand before it.
type inlineItem struct {
	*lateral
	after int
}

func (g *group) offers() []string {
	return union(mapped(g.inputs, func(in *input) []string { return in.offers() })...)
}

// readSelect reads a FROM and WHERE clause into a group.
func (c *compiler) readSelect(query *pg.SelectStmt, s *scope, g *group) {
	for _, item := range query.FromClause {
		c.readItem(item, s, g, false)
	}
	conjuncts := c.resolveCondition(query.WhereClause, s)
	g.conjuncts = append(g.conjuncts, conjuncts...)
}

// readItem adds a FROM item to a group and a scope, and returns its columns.
func (c *compiler) readItem(item *pg.Node, s *scope, g *group, nullable bool) *namespace {
	var table *namespace
	var alias *pg.Alias
	switch item := item.Node.(type) {
	case *pg.Node_JoinExpr:
		if table, alias = c.readJoin(item.JoinExpr, s, g, nullable), item.JoinExpr.Alias; alias == nil {
			return table
		}
	case *pg.Node_RangeVar:
		table, alias = c.readTable(item.RangeVar, s, g, nullable), item.RangeVar.Alias
	case *pg.Node_RangeSubselect:
		table, alias = c.readSubquery(item.RangeSubselect.Subquery.GetSelectStmt(), s, s, g, nullable), item.RangeSubselect.Alias
	case *pg.Node_RangeFunction:
		table, alias = c.readFunction(item.RangeFunction, s, g), item.RangeFunction.Alias
	default:
		refuse("it has a table function or sample in FROM")
	}
	table.alias, table.names, table.nullable = cmp.Or(alias.GetAliasname(), table.alias), renamed(table.names, alias.GetColnames()), nullable
	s.tables = append(s.tables, table)
	return table
}

// leaf adds an input whose columns get their names when first used. build receives those by position.
func (c *compiler) leaf(s *scope, g *group, names []string, build func(wanted []string) *relation) *namespace {
	columns := make([]string, len(names))
	g.inputs = append(g.inputs, &input{
		offers: func() []string { return nonEmpty(columns) },
		build: func(needed []string) *relation {
			return build(mapped(columns, func(name string) string { return list(among([]string{name}, needed)...) }))
		},
	})
	return &namespace{names: names, column: func(position int) *pg.Node {
		if columns[position] == "" {
			columns[position] = c.newColumn(s.depth)
		}
		return columnRef(columns[position])
	}}
}

func (c *compiler) newColumn(depth int) string {
	name := c.newName("c")
	c.depth[name] = depth
	return name
}

func (c *compiler) readTable(name *pg.RangeVar, s *scope, g *group, nullable bool) *namespace {
	source := c.lookUp(name)
	var table *namespace
	switch {
	case source == nil:
		refuse("it reads %q, which is not captured", name.Relname)
	case source.View != "":
		table = c.readSubquery(parseQuery(source.View), nil, s, g, nullable)
	default:
		table = c.leaf(s, g, source.ColumnNames, func(wanted []string) *relation { return c.scan(source, !name.Inh, wanted) })
	}
	table.alias, table.names, table.rowType = source.Name, source.ColumnNames, source.Qualified
	return table
}

// readSubquery merges a simple subquery into the group, as Postgres does, and makes any other an input.
// outer is the scope that the subquery can see: none for a view.
func (c *compiler) readSubquery(query *pg.SelectStmt, outer, s *scope, g *group, nullable bool) *namespace {
	names := outputNames(query)
	switch {
	case c.isSimple(query) && !nullable && (outer == nil || !hasOuterJoin(query) || !isCorrelated(query)):
		inner := newScope(outer, s.depth)
		inner.top = s.top
		c.readSelect(query, inner, g)
		return &namespace{names: names, column: func(position int) *pg.Node {
			value := c.resolve(targetsOf(query)[position], inner)
			if value.GetAConst() != nil || value.GetTypeCast().GetArg().GetAConst() != nil {
				return parseExpression("COALESCE(" + sql(value) + ")") // in GROUP BY or ORDER BY a bare constant would be a position
			}
			return value
		}}
	case outer != nil && isCorrelated(query):
		return c.addLateral(c.correlated(query, s), names, s, g)
	}
	return c.leaf(s, g, names, func(wanted []string) *relation { return c.compileBlock(query, wanted) })
}

// isSimple reports whether a query only joins, filters and projects.
func (c *compiler) isSimple(query *pg.SelectStmt) bool {
	return query.Larg == nil && query.WithClause == nil && query.ValuesLists == nil && query.DistinctClause == nil &&
		query.LimitCount == nil && query.LimitOffset == nil && query.SortClause == nil && !c.isGrouped(query) &&
		!anyOccurs(query.TargetList, func(node *pg.Node) bool { return isWindowCall(node) || c.isSetReturning(node) })
}

func (c *compiler) isGrouped(query *pg.SelectStmt) bool {
	return query.GroupClause != nil || query.HavingClause != nil ||
		anyOccurs(slices.Concat(query.TargetList, query.SortClause, query.WindowClause), c.isAggregate)
}

func (c *compiler) readFunction(function *pg.RangeFunction, s *scope, g *group) *namespace {
	names := syntax.Strings(function.GetAlias().GetColnames())
	for _, definition := range function.Coldeflist {
		names = append(names, definition.GetColumnDef().Colname)
	}
	query := parseSelect("SELECT *")
	query.FromClause = []*pg.Node{{Node: &pg.Node_RangeFunction{RangeFunction: function}}}
	// The calls themselves must stay calls, even if they read only the clock.
	query = replace(selectNode(query), func(node *pg.Node) *pg.Node {
		if call := node.GetFuncCall(); call != nil {
			call.Args = mapped(call.Args, func(argument *pg.Node) *pg.Node { return c.resolve(argument, s) })
			return node
		} else if isValue(node) && node.GetColumnRef() == nil {
			return c.resolve(node, s)
		}
		return nil
	}).GetSelectStmt()
	return c.addLateral(query, names, s, g)
}

// readJoin returns the columns of a join in the order that * would give.
func (c *compiler) readJoin(join *pg.JoinExpr, s *scope, g *group, nullable bool) *namespace {
	kind := join.Jointype
	leftGroup, rightGroup := g, g
	if kind != pg.JoinType_JOIN_INNER {
		leftGroup, rightGroup = &group{}, &group{}
	}
	left := c.readItem(join.Larg, s, leftGroup, nullable || kind == pg.JoinType_JOIN_RIGHT || kind == pg.JoinType_JOIN_FULL)
	right := c.readItem(join.Rarg, s, rightGroup, nullable || kind == pg.JoinType_JOIN_LEFT || kind == pg.JoinType_JOIN_FULL)

	using := syntax.Strings(join.UsingClause)
	on := c.resolveCondition(join.Quals, s)
	var columns []func() *pg.Node
	for _, name := range using {
		if !slices.Contains(left.names, name) || !slices.Contains(right.names, name) {
			refuse("it joins on %q, which is not a column of both sides", name)
		}
		first, second := left.column(slices.Index(left.names, name)), right.column(slices.Index(right.names, name))
		on = append(on, equals(first, second))
		if kind == pg.JoinType_JOIN_RIGHT {
			first, second = second, first
		}
		// A reference is printed bare only where the two sides must be brought to one type, which CASE does too.
		s.merged[name] = parseExpression(fmt.Sprintf("CASE WHEN true THEN %s ELSE %s END", sql(first), sql(second)))
		if kind == pg.JoinType_JOIN_FULL {
			first = parseExpression(fmt.Sprintf("COALESCE(%s, %s)", sql(first), sql(second)))
			s.merged[name] = first
		}
		columns = append(columns, func() *pg.Node { return first })
	}
	joined := &namespace{names: slices.Clone(using), column: func(position int) *pg.Node { return columns[position]() }}
	if alias := join.JoinUsingAlias; alias != nil {
		s.tables = append(s.tables, &namespace{alias: alias.Aliasname, names: using, column: joined.column})
	}
	for _, side := range []*namespace{left, right} {
		for position, name := range side.names {
			if !slices.Contains(using, name) {
				joined.names, columns = append(joined.names, name), append(columns, func() *pg.Node { return side.column(position) })
			}
		}
	}
	if kind == pg.JoinType_JOIN_INNER {
		g.conjuncts = append(g.conjuncts, on...)
	} else {
		c.addOuterJoin(g, kind, leftGroup, rightGroup, on)
	}
	return joined
}
