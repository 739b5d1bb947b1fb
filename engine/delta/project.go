package delta

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
)

// output is a column that an expression computes.
type output struct {
	name       string
	expression *pg.Node
}

func passThrough(columns []string) []output {
	return mapped(columns, func(name string) output { return output{name, columnRef(name)} })
}

func namesOf(outputs []output) []string {
	return mapped(outputs, func(o output) string { return o.name })
}

func expressionsOf(outputs []output) []*pg.Node {
	return mapped(outputs, func(o output) *pg.Node { return o.expression })
}

func targetList(outputs []output) string {
	return each(outputs, func(o output) string {
		if text := sql(o.expression); text != o.name {
			return text + " AS " + o.name
		}
		return o.name
	})
}

// project filters and projects by expressions that read nothing but the row.
func (c *compiler) project(input *relation, conjuncts []*pg.Node, outputs []output) *relation {
	input, conjuncts = c.pushDown(input, conjuncts, references(expressionsOf(outputs)...))
	columns, targets, filter := namesOf(outputs), targetList(outputs), where(conjunction(conjuncts))
	if filter == "" && targets == list(input.columns...) {
		return input
	}
	computes := filter != ""
	origin := map[string]string{}
	for _, o := range outputs {
		if origin[o.name] = columnName(o.expression); origin[o.name] == "" {
			computes = true
		} else if c.types[o.name].Type == "" {
			c.types[o.name] = c.types[origin[o.name]]
		}
	}
	if computes && input.unsound {
		input = c.hold(input)
	}
	return &relation{
		name: c.define("project", columns, "SELECT "+targets+"\nFROM "+input.name+filter), columns: columns,
		delta:   "SELECT " + list(targets, "w") + "\nFROM " + input.deltaRows("d") + filter,
		changed: input.changed, unsound: input.unsound,
		// A filter may leave few of many groups, and the changed ones of those have no index.
		costly: input.costly || input.grouped && filter != "", grouped: input.grouped, source: input.source,
		ready: (input.ready || input.held != "") && filter == "" && len(columns) >= len(input.columns),
		index: func(columns []string) {
			input.searchBy(mapped(columns, func(name string) string { return origin[name] }))
		},
	}
}

// narrow keeps only some of a relation's columns.
func (c *compiler) narrow(input *relation, needed []string) *relation {
	return c.project(input, nil, passThrough(among(input.columns, needed)))
}

// evaluate filters and projects by any expressions.
func (c *compiler) evaluate(input *relation, conjuncts []*pg.Node, outputs []output) *relation {
	reading, plain := split(conjuncts, c.readsRelations)
	computed, rest := split(outputs, func(o output) bool { return c.readsRelations(o.expression) })
	if len(reading)+len(computed) == 0 {
		return c.project(input, conjuncts, outputs)
	}
	// One outcome is stored for each row, so a function that makes several rows has to come after.
	if anyOccurs(expressionsOf(computed), c.isSetReturning) {
		if anyOccurs(expressionsOf(computed), func(node *pg.Node) bool { return node.GetSubLink() != nil && occurs(node, c.isSetReturning) }) {
			refuse("it compares a set-returning function with a subquery")
		}
		rows, expressions := c.hoist(c.evaluate(input, conjuncts, passThrough(input.columns)), expressionsOf(outputs), nil, nil)
		outputs = slices.Clone(outputs)
		for i := range outputs {
			outputs[i].expression = expressions[i]
		}
		return c.project(rows, nil, outputs)
	}
	for _, expression := range append(slices.Clone(reading), expressionsOf(computed)...) {
		for _, q := range c.subqueriesIn(expression) {
			c.rowsOf(q)
		}
	}
	input = c.project(input, plain, passThrough(among(input.columns, references(append(slices.Clone(reading), expressionsOf(outputs)...)...))))
	searching, thresholds := split(reading, c.hasSubquery)
	for _, conjunct := range thresholds {
		input = c.sieve(input, conjunct)
	}
	if len(searching)+len(computed) > 0 {
		c.explain("subquery", "its outcome is stored for each row, and checked again for the rows that a change in its tables can affect")
		inUse := references(slices.Concat(searching, expressionsOf(outputs))...)
		input = c.recheck(c.narrow(input, inUse), &lateral{conjuncts: searching, outputs: computed})
	}
	return c.project(input, nil, mapped(outputs, func(o output) output {
		if slices.Contains(namesOf(rest), o.name) {
			return o
		}
		return output{o.name, columnRef(o.name)}
	}))
}

// hoist moves the subqueries in some expressions into columns of their input.
func (c *compiler) hoist(input *relation, expressions []*pg.Node, needed []string, more []output) (*relation, []*pg.Node) {
	expressions = mapped(expressions, func(expression *pg.Node) *pg.Node {
		return replace(expression, func(node *pg.Node) *pg.Node {
			if node.GetSubLink() == nil || !c.readsRelations(node) {
				return nil
			}
			more = append(more, output{c.newName("c"), proto.CloneOf(node)})
			return columnRef(more[len(more)-1].name)
		})
	})
	kept := slices.DeleteFunc(among(input.columns, union(needed, references(expressions...))), func(name string) bool {
		return slices.Contains(namesOf(more), name)
	})
	return c.evaluate(input, nil, append(passThrough(kept), more...)), expressions
}
