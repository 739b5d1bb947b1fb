package delta

import (
	"cmp"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"freshet/rewrite/syntax"
)

// outerJoin is a LEFT or FULL join that has been read but not yet built.
type outerJoin struct {
	left, right *group
	on          []*pg.Node
	full        bool
}

func (j *outerJoin) kind() string {
	if j.full {
		return "FULL"
	}
	return "LEFT"
}

func hasOuterJoin(query *pg.SelectStmt) bool {
	return slices.ContainsFunc(syntax.Find[*pg.JoinExpr](query), func(join *pg.JoinExpr) bool { return join.Jointype != pg.JoinType_JOIN_INNER })
}

func (c *compiler) addOuterJoin(g *group, kind pg.JoinType, left, right *group, on []*pg.Node) {
	if kind == pg.JoinType_JOIN_RIGHT {
		kind, left, right = pg.JoinType_JOIN_LEFT, right, left
	}
	full := kind == pg.JoinType_JOIN_FULL
	if !full && len(right.inputs) == 1 && right.inputs[0].lateral != nil && len(right.conjuncts) == 0 {
		right.inputs[0].lateral.on, right.inputs[0].lateral.outer = on, true
		g.inputs, g.conjuncts = slices.Concat(g.inputs, left.inputs, right.inputs), append(g.conjuncts, left.conjuncts...)
		return
	}
	g.inputs = append(g.inputs, &input{
		outer:  &outerJoin{left, right, on, full},
		offers: func() []string { return union(left.offers(), right.offers()) },
		build: func(needed []string) *relation {
			filters, on := split(on, func(conjunct *pg.Node) bool { return !full && len(among(references(conjunct), left.offers())) == 0 })
			inUse := union(needed, references(on...))
			filtered := &group{inputs: right.inputs, conjuncts: slices.Concat(right.conjuncts, filters)}
			return c.outerJoin(c.buildGroup(left, inUse), c.buildGroup(filtered, inUse), on, full, needed)
		},
	})
}

// outerJoin is the inner join plus the rows without a partner, padded with NULLs.
func (c *compiler) outerJoin(left, right *relation, on []*pg.Node, full bool, needed []string) *relation {
	left, right = c.hold(c.searchable(left)), c.hold(c.searchable(right))
	columns := among(columnsOf([]*relation{left, right}), needed)
	parts := []*relation{c.join([]*relation{left, right}, on, columns), c.unmatched(left, right, on, columns)}
	kind := "LEFT"
	if full {
		kind, parts = "FULL", append(parts, c.unmatched(right, left, on, columns))
	}
	all := c.unionAll(columns, parts...)
	all.name = c.define("outer", columns, fmt.Sprintf("SELECT %s\nFROM %s %s JOIN %s ON %s", list(columns...), left.name, kind, right.name, cmp.Or(conjunction(on), "true")))
	all.index = func(columns []string) {
		left.searchBy(columns)
		right.searchBy(columns)
	}
	c.explain(kind+" JOIN", "an inner join, plus the rows without a partner, which are stored and checked again when a partner comes or goes")
	return all
}

func (c *compiler) unmatched(side, other *relation, on []*pg.Node, columns []string) *relation {
	partners := c.newSubquery(func() *relation { return other })
	lonely := c.recheck(c.narrow(side, union(columns, references(on...))), &lateral{
		conjuncts: []*pg.Node{parseExpression(fmt.Sprintf("NOT EXISTS (SELECT FROM %s%s)", partners.name, where(conjunction(on))))},
	})
	return c.project(lonely, nil, mapped(columns, func(column string) output {
		if slices.Contains(side.columns, column) {
			return output{column, columnRef(column)}
		}
		return output{column, parseExpression(c.typedNull(column))}
	}))
}
