package delta

import (
	"cmp"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// lateral is work done for each row of a relation: a FROM item to join, conditions to test, values to compute.
type lateral struct {
	query   *pg.SelectStmt
	columns []string
	on      []*pg.Node
	outer   bool

	conjuncts []*pg.Node
	outputs   []output
}

func (l *lateral) expressions() []*pg.Node {
	expressions := slices.Concat(l.on, l.conjuncts, expressionsOf(l.outputs))
	if l.query != nil {
		expressions = append(expressions, selectNode(l.query))
	}
	return expressions
}

// joined returns the JOIN clause. extra is a further column over the item's own.
func (l *lateral) joined(extra string) string {
	if l.query == nil {
		return ""
	}
	kind := "JOIN"
	if l.outer {
		kind = "LEFT JOIN"
	}
	return fmt.Sprintf("\n%s LATERAL (SELECT %s FROM (%s) item%s) item ON %s",
		kind, list("*", extra), selectSQL(l.query), aliases(l.columns), cmp.Or(conjunction(l.on), "true"))
}

// addLateral adds a resolved FROM item that may use the columns of others.
func (c *compiler) addLateral(query *pg.SelectStmt, names []string, s *scope, g *group) *namespace {
	tree := selectNode(query)
	inline, depth := g == s.top && c.usesOuter(tree, s.depth), s.depth
	if inline {
		depth-- // it varies with the outer row, and so do the conditions on it
	}
	columns := mapped(names, func(string) string { return c.newColumn(depth) })
	added := &input{offers: func() []string { return columns }}
	switch {
	case inline:
		g.inline, added = append(g.inline, inlineItem{&lateral{query: query, columns: columns}, len(g.inputs)}), nil
	case len(references(tree)) == 0 && !c.readsRelations(tree):
		added.build = func([]string) *relation {
			return c.constant(columns, fmt.Sprintf("SELECT * FROM (%s) item%s", selectSQL(query), aliases(columns)))
		}
	default:
		added.lateral = &lateral{query: query, columns: columns}
	}
	if added != nil {
		g.inputs = append(g.inputs, added)
	}
	return &namespace{names: names, column: func(position int) *pg.Node { return columnRef(columns[position]) }}
}

// foldLaterals makes one input of the last lateral item and all before it.
func (c *compiler) foldLaterals(g *group) *group {
	last := len(g.inputs) - 1
	for last >= 0 && g.inputs[last].lateral == nil {
		last--
	}
	if last < 0 {
		return g
	}
	item, before, rest := g.inputs[last].lateral, &group{inputs: g.inputs[:last]}, &group{}
	before.conjuncts, rest.conjuncts = split(g.conjuncts, func(conjunct *pg.Node) bool {
		return subset(among(g.offers(), references(conjunct)), before.offers())
	})
	rest.inputs = append([]*input{{
		offers: func() []string { return union(before.offers(), item.columns) },
		build: func(needed []string) *relation {
			return c.narrow(c.expand(c.buildGroup(before, union(needed, references(item.expressions()...))), item), needed)
		},
	}}, g.inputs[last+1:]...)
	return rest
}

// expand joins each row to the rows that an item gives for it.
func (c *compiler) expand(input *relation, item *lateral) *relation {
	if slices.ContainsFunc(item.expressions(), c.readsRelations) {
		c.explain("LATERAL subquery", "stored for each row, and run again for the rows that a change in its tables can affect")
		return c.recheck(input, item)
	}
	if input.unsound {
		input = c.hold(input)
	}
	columns := slices.Concat(input.columns, item.columns)
	c.explain("LATERAL function", "called for the changed rows only")
	return &relation{
		name: c.define("lateral", columns, "SELECT "+list(columns...)+"\nFROM "+input.name+item.joined("")), columns: columns,
		delta:   "SELECT " + list(list(columns...), "w") + "\nFROM " + input.deltaRows("d") + item.joined(""),
		changed: input.changed, costly: input.costly, index: input.searchBy,
	}
}
