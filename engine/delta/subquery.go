package delta

import (
	"fmt"
	"math"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"freshet/rewrite/syntax"
)

// subquery is a relation that an expression reads. The expression names it in a FROM clause; for a
// correlated subquery the relation is the part that does not depend on the outer row.
type subquery struct {
	name  string
	build func() *relation
	// scalar is set if the expression takes its one value.
	scalar bool
}

// innermost is the depth of columns that are outer to nothing.
const innermost = math.MaxInt

func (c *compiler) newSubquery(build func() *relation) *subquery {
	q := &subquery{name: c.newName("subquery_"), build: build}
	c.subqueries[q.name] = q
	return q
}

// rowsOf builds a subquery's relation on first use.
func (c *compiler) rowsOf(q *subquery) *relation {
	if c.built[q.name] == nil {
		rows := c.hold(c.searchable(q.build()))
		c.built[q.name], c.views[q.name] = rows, view{sql: "SELECT * FROM " + rows.name}
	}
	return c.built[q.name]
}

func (c *compiler) subqueriesIn(expression *pg.Node) []*subquery {
	var found []*subquery
	for _, table := range syntax.Find[*pg.RangeVar](expression) {
		if q := c.subqueries[table.Relname]; !slices.Contains(found, q) {
			found = append(found, q)
		}
	}
	return found
}

func (c *compiler) readsRelations(expression *pg.Node) bool {
	return len(c.subqueriesIn(expression)) > 0
}

// hasSubquery reports whether an expression reads more than single values.
func (c *compiler) hasSubquery(expression *pg.Node) bool {
	return slices.ContainsFunc(c.subqueriesIn(expression), func(q *subquery) bool { return !q.scalar })
}

func (c *compiler) usesOuter(expression *pg.Node, depth int) bool {
	return slices.ContainsFunc(references(expression), func(name string) bool {
		defined, known := c.depth[name]
		return known && defined < depth
	})
}

// sublink resolves a subquery expression. asCondition says that NULL is as good as false.
func (c *compiler) sublink(original *pg.Node, s *scope, asCondition bool) *pg.Node {
	key := fmt.Sprint(asCondition, sql(original))
	if s.sublinks[key] != nil {
		return s.sublinks[key]
	}
	node := proto.CloneOf(original)
	link := node.GetSubLink()
	query := link.Subselect.GetSelectStmt()
	if link.SubLinkType == pg.SubLinkType_EXISTS_SUBLINK && c.isSimple(query) {
		query.TargetList = nil
	}
	// An array keeps its subquery's order, which a relation does not.
	if isCorrelated(query) || link.SubLinkType == pg.SubLinkType_ARRAY_SUBLINK && query.SortClause != nil {
		query = c.correlated(query, s)
	} else {
		query = c.independent(query, link.SubLinkType == pg.SubLinkType_EXPR_SUBLINK)
	}
	link.Subselect, link.Testexpr = selectNode(query), c.resolve(link.Testexpr, s)
	s.sublinks[key] = c.membershipAsExists(node, asCondition)
	return s.sublinks[key]
}

// independent compiles a whole subquery as a relation, and returns a query for its rows.
func (c *compiler) independent(query *pg.SelectStmt, scalar bool) *pg.SelectStmt {
	columns := mapped(outputNames(query), func(string) string { return c.newColumn(innermost) })
	q := c.newSubquery(func() *relation { return c.compileBlock(query, columns) })
	q.scalar = scalar
	return parseSelect("SELECT " + list(columns...) + " FROM " + q.name)
}

// correlated returns a subquery with its FROM clause and the conditions that need no outer column
// replaced by one relation.
func (c *compiler) correlated(original *pg.SelectStmt, outer *scope) *pg.SelectStmt {
	if original.WithClause != nil {
		refuse("it has a recursive subquery that uses outer columns")
	}
	s, g := newScope(outer, outer.depth+1), &group{}
	s.top = g
	c.readSelect(original, s, g)
	rest := proto.CloneOf(original)
	rest.FromClause, rest.WhereClause, rest.Larg, rest.Rarg = nil, nil, nil, nil
	for _, target := range rest.TargetList {
		target.GetResTarget().Name = ""
	}
	query := c.resolve(selectNode(rest), s).GetSelectStmt()
	if original.Larg != nil {
		query.Larg, query.Rarg = c.correlated(original.Larg, outer), c.correlated(original.Rarg, outer)
	}
	if anyOccurs(append(slices.Clone(query.TargetList), query.HavingClause), func(node *pg.Node) bool {
		names := references(node)
		return c.isAggregate(node) && len(names) > 0 && len(among(names, union(g.offers(), inlineColumns(g)))) == 0
	}) {
		refuse("a subquery aggregates the rows of the query around it")
	}

	if slices.ContainsFunc(g.inputs, func(in *input) bool { return c.usesOuter(allOf(in.expressions()), s.depth) }) {
		whole := parseSelect(c.verbatim(g, g.conjuncts))
		query.FromClause, query.WhereClause = whole.FromClause, whole.WhereClause
		return query
	}
	inline := mapped(g.inline, func(item inlineItem) *pg.Node {
		node := subselect(item.query, c.newName("item"), item.columns)
		node.GetRangeSubselect().Lateral = true
		return node
	})
	tied, local := split(g.conjuncts, func(conjunct *pg.Node) bool { return len(g.inputs) == 0 || c.usesOuter(conjunct, s.depth) })
	query.WhereClause, query.FromClause = allOf(tied), inline
	if len(g.inputs) > 0 {
		needed := references(selectNode(query))
		q := c.newSubquery(func() *relation { return c.buildGroup(&group{inputs: g.inputs, conjuncts: local}, needed) })
		query.FromClause = append([]*pg.Node{pg.MakeSimpleRangeVarNode(q.name, 0)}, inline...)
	}
	return query
}

func inlineColumns(g *group) []string {
	return slices.Concat(mapped(g.inline, func(item inlineItem) []string { return item.columns })...)
}

// membershipAsExists spells x IN (subquery) with EXISTS. The comparison then ties the subquery's rows to
// the outer rows like any other condition, and an index can answer it.
func (c *compiler) membershipAsExists(node *pg.Node, asCondition bool) *pg.Node {
	link := node.GetSubLink()
	query := link.Subselect.GetSelectStmt()
	if link.SubLinkType != pg.SubLinkType_ANY_SUBLINK || len(link.OperName) > 0 || !c.isSimple(query) ||
		occurs(link.Testexpr, func(n *pg.Node) bool { return c.isAggregate(n) || isWindowCall(n) || n.GetGroupingFunc() != nil }) {
		return node
	}
	exists := func(condition string) string {
		rows := newSelect()
		rows.FromClause, rows.WhereClause = query.FromClause, allOf(append(conjunctsOf(query.WhereClause), conjunctsOf(parseExpression(condition))...))
		return "EXISTS (" + selectSQL(rows) + ")"
	}
	values, members := []*pg.Node{link.Testexpr}, targetsOf(query)
	if row := link.Testexpr.GetRowExpr(); row != nil && len(row.Args) == len(members) {
		values = row.Args
	}
	var matches []*pg.Node
	for i, value := range values {
		matches = append(matches, equals(value, members[i]))
	}
	found := exists(conjunction(matches))
	switch {
	case asCondition:
		return parseExpression(found)
	case len(values) > 1:
		return node
	}
	return parseExpression(fmt.Sprintf("CASE WHEN %s THEN true WHEN %s OR %s THEN NULL ELSE false END",
		found, exists(sql(values[0])+" IS NOT DISTINCT FROM NULL"), exists(sql(members[0])+" IS NOT DISTINCT FROM NULL")))
}
