package delta

import (
	"cmp"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// expressions returns the conditions and lateral items inside an input.
func (in *input) expressions() []*pg.Node {
	if in.lateral != nil {
		return in.lateral.expressions()
	}
	var found []*pg.Node
	if in.outer != nil {
		found = slices.Concat(in.outer.on, in.outer.left.conjuncts, in.outer.right.conjuncts)
		for _, inner := range slices.Concat(in.outer.left.inputs, in.outer.right.inputs) {
			found = append(found, inner.expressions()...)
		}
	}
	return found
}

// verbatim returns a group's joins as a query over the relations of its leaves. It serves a correlated
// subquery whose outer joins use outer columns, since no part of those can be computed by itself.
func (c *compiler) verbatim(g *group, conjuncts []*pg.Node) string {
	rows := "SELECT"
	join := func(clause string) { rows = fmt.Sprintf("SELECT * FROM (%s) earlier %s", rows, clause) }
	for position := range len(g.inputs) + 1 {
		for _, item := range g.inline {
			if item.after == position {
				join(item.joined(""))
			}
		}
		if position == len(g.inputs) {
			break
		}
		switch in := g.inputs[position]; {
		case in.lateral != nil:
			join(in.lateral.joined(""))
		case in.outer != nil:
			join(fmt.Sprintf("CROSS JOIN LATERAL (SELECT * FROM (%s) l %s JOIN LATERAL (%s) r ON %s) joined",
				c.verbatim(in.outer.left, in.outer.left.conjuncts), in.outer.kind(),
				c.verbatim(in.outer.right, in.outer.right.conjuncts), cmp.Or(conjunction(in.outer.on), "true")))
		default:
			join("CROSS JOIN (SELECT * FROM " + c.newSubquery(func() *relation { return in.build(in.offers()) }).name + ") leaf")
		}
	}
	return fmt.Sprintf("SELECT * FROM (%s) verbatim%s", rows, where(conjunction(conjuncts)))
}
