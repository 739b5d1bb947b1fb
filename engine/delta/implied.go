package delta

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// impliedFilters returns what each OR among the conjuncts demands of some columns alone: from
// (a AND x) OR (b AND y) follows a OR b. That thins out an input's delta before it is joined.
func impliedFilters(conjuncts []*pg.Node, columns []string) []*pg.Node {
	var filters []*pg.Node
	for _, conjunct := range conjuncts {
		if or := conjunct.GetBoolExpr(); or.GetBoolop() == pg.BoolExprType_OR_EXPR {
			arms := mapped(or.Args, func(arm *pg.Node) *pg.Node {
				own, _ := split(conjunctsOf(arm), func(test *pg.Node) bool { return isPlainTest(test) && subset(references(test), columns) })
				return allOf(own)
			})
			if !slices.Contains(arms, nil) {
				filters = append(filters, pg.MakeBoolExprNode(pg.BoolExprType_OR_EXPR, arms, 0))
			}
		}
	}
	return filters
}

// impliedEqualities returns a = c for each a = b and b = c, so that a delta can go straight from a to c.
func (c *compiler) impliedEqualities(conjuncts []*pg.Node) []*pg.Node {
	var stated, classes [][]string
	for _, conjunct := range conjuncts {
		pair := mapped(operands(conjunct, "="), columnName)
		if len(pair) == 0 || !c.types[pair[0]].Exact || c.types[pair[0]].Equal != "=" ||
			c.types[pair[0]].Type != c.types[pair[1]].Type || c.types[pair[0]].Collate != c.types[pair[1]].Collate {
			continue
		}
		touched, others := split(classes, func(class []string) bool { return len(among(pair, class)) > 0 })
		stated, classes = append(stated, pair), slices.Concat(others, [][]string{union(append(touched, pair)...)})
	}
	var implied []*pg.Node
	for _, class := range classes {
		for i, a := range class {
			for _, b := range class[:i] {
				if !slices.ContainsFunc(stated, func(pair []string) bool { return subset([]string{a, b}, pair) }) {
					implied = append(implied, equals(columnRef(a), columnRef(b)))
				}
			}
		}
	}
	return implied
}
