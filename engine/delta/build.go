package delta

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// buildGroup returns the rows of a group, with those of its columns that are needed.
func (c *compiler) buildGroup(g *group, needed []string) *relation {
	g = c.foldLaterals(g)
	offered := g.offers()
	needed = among(offered, needed)
	// Subqueries wait for the rows that every other condition has let through.
	late, conjuncts := split(g.conjuncts, c.hasSubquery)
	inUse := union(needed, among(offered, references(late...)))
	if len(g.inputs) == 0 {
		return c.evaluate(c.constant(nil, "SELECT"), g.conjuncts, nil)
	}
	testsOnly := func(in *input, conjunct *pg.Node) bool {
		return subset(among(offered, references(conjunct)), in.offers())
	}
	local, joining := split(conjuncts, func(conjunct *pg.Node) bool {
		return slices.ContainsFunc(g.inputs, func(in *input) bool { return testsOnly(in, conjunct) })
	})
	var inputs []*relation
	for _, in := range g.inputs {
		var own []*pg.Node
		own, local = split(local, func(conjunct *pg.Node) bool { return testsOnly(in, conjunct) })
		own = append(own, impliedFilters(joining, in.offers())...)
		kept := among(in.offers(), union(inUse, references(joining...)))
		inputs = append(inputs, c.evaluate(in.build(union(kept, references(own...))), own, passThrough(kept)))
	}
	if g.early != nil {
		partials := g.early.reduce(inputs, references(slices.Concat(joining, late)...))
		inUse, needed = union(inUse, partials), among(columnsOf(inputs), union(needed, partials))
	}
	late = c.testEarly(inputs, joining, late)
	return c.evaluate(c.join(inputs, joining, inUse), late, passThrough(needed))
}

// testEarly applies a subquery to the one input that it tests, if the join would only multiply that
// input's rows. It returns the conditions that are left.
func (c *compiler) testEarly(inputs []*relation, joining, late []*pg.Node) []*pg.Node {
	if len(inputs) < 2 || len(late) == 0 {
		return late
	}
	columns := columnsOf(inputs)
	plain, _ := split(joining, func(conjunct *pg.Node) bool { return !c.readsRelations(conjunct) })
	query := "SELECT FROM " + presentRows(inputs) + where(conjunction(plain))
	c.describe(query)
	joined := c.estimate(query)
	for i, input := range inputs {
		own, rest := split(late, func(conjunct *pg.Node) bool { return subset(among(references(conjunct), columns), input.columns) })
		if len(own) > 0 && 2*c.estimate("SELECT FROM "+input.name) < joined {
			inputs[i], late = c.evaluate(input, own, passThrough(input.columns)), rest
		}
	}
	return late
}
