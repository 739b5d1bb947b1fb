package delta

import (
	"cmp"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// join returns the inner join of some relations.
//
// Its delta has one term for each changed input: that input's delta, joined with the old rows of the inputs
// before it and the present rows of those after it. Old rows are the present rows less the delta.
func (c *compiler) join(inputs []*relation, conjuncts []*pg.Node, needed []string) *relation {
	if len(inputs) == 1 {
		return c.evaluate(inputs[0], conjuncts, passThrough(among(inputs[0].columns, needed)))
	}
	conjuncts = slices.Concat(conjuncts, c.impliedEqualities(conjuncts))
	j := &joiner{compiler: c, columns: columnsOf(inputs), estimates: map[string]float64{}}
	for _, input := range inputs {
		var own []*pg.Node
		own, conjuncts = split(conjuncts, func(conjunct *pg.Node) bool { return subset(among(references(conjunct), j.columns), input.columns) })
		if input = c.searchable(c.evaluate(input, own, passThrough(input.columns))); !input.ready {
			input = c.hold(input)
		}
		j.inputs = append(j.inputs, input)
	}
	// Terms pair row versions that never existed together. A condition that could fail on such a pair waits
	// until they have cancelled, unless the join needs it to link its inputs.
	var late []*pg.Node
	j.conjuncts, late = split(conjuncts, func(conjunct *pg.Node) bool { return isHarmless(conjunct, j.inputs) })
	late = slices.DeleteFunc(late, func(conjunct *pg.Node) bool {
		waits := c.readsRelations(conjunct) || j.links(j.inputsOf(conjunct))
		if !waits {
			j.conjuncts = append(j.conjuncts, conjunct)
		}
		return !waits
	})
	needed = among(j.columns, needed)
	j.kept = union(needed, among(j.columns, references(late...)))
	return c.evaluate(j.build(), late, passThrough(needed))
}

// isHarmless reports whether a condition computes nothing from the columns of two relations but a final test.
func isHarmless(condition *pg.Node, relations []*relation) bool {
	oneSided := func(e *pg.Node) bool {
		names := references(e)
		return len(names) == 0 || slices.ContainsFunc(relations, func(r *relation) bool { return subset(names, r.columns) })
	}
	switch test := condition.Node.(type) {
	case *pg.Node_BoolExpr:
		return !slices.ContainsFunc(test.BoolExpr.Args, func(part *pg.Node) bool { return !isHarmless(part, relations) })
	case *pg.Node_AExpr:
		return oneSided(test.AExpr.Lexpr) && oneSided(test.AExpr.Rexpr)
	}
	return oneSided(condition)
}

type joiner struct {
	*compiler
	inputs    []*relation
	conjuncts []*pg.Node
	// kept are the columns of the result, and columns those of all the inputs.
	kept, columns []string
	estimates     map[string]float64
	// former names the old rows of the inputs that have them stored.
	former map[*relation]string
}

func (j *joiner) inputsOf(conjunct *pg.Node) []*relation {
	names := references(conjunct)
	return slices.DeleteFunc(slices.Clone(j.inputs), func(input *relation) bool { return len(among(names, input.columns)) == 0 })
}

// links reports whether the conjuncts connect some inputs.
func (j *joiner) links(inputs []*relation) bool {
	reached := slices.Clone(inputs[:min(1, len(inputs))])
	for next := j.neighbours(reached); len(next) > 0; next = j.neighbours(reached) {
		reached = append(reached, next...)
	}
	return !slices.ContainsFunc(inputs, func(input *relation) bool { return !slices.Contains(reached, input) })
}

// neighbours returns the other inputs that a condition ties to those joined so far.
func (j *joiner) neighbours(joined []*relation) []*relation {
	return slices.DeleteFunc(slices.Clone(j.inputs), func(input *relation) bool {
		return slices.Contains(joined, input) || len(j.between(joined, []*relation{input})) == 0
	})
}

// between returns the conjuncts that become testable when more inputs are joined.
func (j *joiner) between(joined, more []*relation) []*pg.Node {
	before, after := columnsOf(joined), columnsOf(slices.Concat(joined, more))
	return slices.DeleteFunc(slices.Clone(j.conjuncts), func(conjunct *pg.Node) bool {
		names := among(references(conjunct), j.columns)
		return !subset(names, after) || len(joined) > 0 && subset(names, before)
	})
}

func columnsOf(relations []*relation) []string {
	return slices.Concat(mapped(relations, func(r *relation) []string { return r.columns })...)
}

func presentRows(relations []*relation) string {
	return each(relations, func(r *relation) string { return r.name })
}

// size returns Postgres's estimate for the join of some inputs.
func (j *joiner) size(some []*relation) float64 {
	some = slices.SortedFunc(slices.Values(some), func(a, b *relation) int { return cmp.Compare(a.name, b.name) })
	// Postgres multiplies the selectivities of a composite key's columns, and would make that join look tiny.
	var tied [][]*relation
	conjuncts := slices.DeleteFunc(j.between(nil, some), func(conjunct *pg.Node) bool {
		if operands(conjunct, "=") == nil {
			return false
		}
		pair := j.inputsOf(conjunct)
		again := slices.ContainsFunc(tied, func(other []*relation) bool { return slices.Equal(pair, other) })
		tied = append(tied, pair)
		return again
	})
	query := "SELECT FROM " + presentRows(some) + where(conjunction(conjuncts))
	if _, known := j.estimates[query]; !known {
		j.estimates[query] = j.estimate(query)
	}
	return j.estimates[query]
}

// order returns the other inputs in the order in which a delta should meet them: the smallest result first.
func (j *joiner) order(start *relation) []*relation {
	joined := []*relation{start}
	for len(joined) < len(j.inputs) {
		candidates := j.neighbours(joined)
		if len(candidates) == 0 {
			_, candidates = split(j.inputs, func(input *relation) bool { return slices.Contains(joined, input) })
		}
		joined = append(joined, slices.MinFunc(candidates, func(a, b *relation) int {
			return cmp.Compare(j.size(append(slices.Clone(joined), a)), j.size(append(slices.Clone(joined), b)))
		}))
	}
	return joined[1:]
}

func (j *joiner) build() *relation {
	rows := relation{columns: j.kept, unsound: true, index: func(columns []string) {
		for _, input := range j.inputs {
			input.searchBy(columns)
		}
	}}
	query := "SELECT " + list(j.kept...) + "\nFROM " + presentRows(j.inputs) + where(conjunction(j.conjuncts))
	j.describe(query)
	rows.name = j.define("join", j.kept, query)
	for i, input := range j.inputs {
		for _, other := range j.inputs[:i] {
			rows.index(equatedColumns(j.between([]*relation{input}, []*relation{other})))
		}
	}
	// Inputs with stored old rows go first. Then comes the largest, which changes most and so should meet no other old rows.
	rank := map[*relation]float64{}
	j.former = map[*relation]string{}
	for _, input := range j.inputs {
		if j.former[input] = j.atFrontier(input.name); j.former[input] == "" {
			rank[input] = 1 / j.size([]*relation{input})
		}
	}
	slices.SortStableFunc(j.inputs, func(a, b *relation) int { return cmp.Compare(rank[a], rank[b]) })
	result := j.newArray("joined", j.rowType(j.kept))
	var partial array
	if len(j.inputs) > 2 {
		partial = j.newArray("partial", j.rowType(j.columns))
	}
	for _, input := range j.inputs {
		if len(input.changed) > 0 {
			j.emit(input.condition(), j.term(input, partial, result)...)
		}
	}
	j.explain(fmt.Sprintf("join of %d inputs", len(j.inputs)), "each input's changes are joined to the others")
	return heldIn(rows, result)
}

// term returns the steps that carry one input's delta through the others. Undoing an input's delta takes a
// step of its own, since Postgres has no statistics for a table less its delta and would plan a wide join blindly.
func (j *joiner) term(start *relation, partial, result array) []string {
	needsUndoing := func(input *relation) bool {
		return slices.Index(j.inputs, input) < slices.Index(j.inputs, start) && j.former[input] == ""
	}
	rowsOf := func(input *relation) string {
		if slices.Index(j.inputs, input) < slices.Index(j.inputs, start) {
			return cmp.Or(j.former[input], input.name)
		}
		return input.name
	}
	var steps []string
	joined, from, guard := []*relation{start}, start.deltaRows("d"), ""
	for ahead := j.order(start); len(ahead) > 0; {
		count := len(ahead)
		if next := slices.IndexFunc(ahead, needsUndoing); next >= 0 {
			count = max(next, 1)
		}
		// Planning for a few rows, Postgres sees no gain in dropping most of them first.
		if count > 1 && 2*j.size(append(slices.Clone(joined), ahead[0])) < j.size(joined) {
			count = 1
		}
		more := ahead[:count]
		ahead = ahead[count:]
		filter := where(conjunction(j.between(joined, more)))
		joined = append(joined, more...)
		carried := among(columnsOf(joined), union(j.kept, references(j.between(joined, ahead)...)))
		// Only undoing reads its input twice, and so needs it in an array. Otherwise LIMIT ALL keeps the order.
		streams := len(ahead) > 0 && !needsUndoing(ahead[0])
		values := list(j.kept...)
		if streams {
			values = list(carried...)
		} else if len(ahead) > 0 {
			values = each(j.columns, func(column string) string {
				return cmp.Or(list(among([]string{column}, carried)...), j.typedNull(column))
			})
		}
		query := fmt.Sprintf("SELECT %s\nFROM %s, %s%s", list(values, "d.w"), from, each(more, rowsOf), filter)
		if needsUndoing(more[0]) {
			query += fmt.Sprintf("\nUNION ALL SELECT %s\nFROM %s, %s%s", list(values, "-d.w * e.w"), from, more[0].deltaRows("e"), filter)
		}
		if streams {
			from = "(" + indent(query+"\nLIMIT ALL") + ") d"
			continue
		}
		step := j.extend(result, query)
		if len(ahead) > 0 {
			step = j.collect(partial, query)
		}
		if guard != "" {
			step = when(guard, step)
		}
		steps = append(steps, step)
		from, guard = fmt.Sprintf("(SELECT %s FROM %s) d", list(list(carried...), "w"), partial.rows()), partial.filled()
	}
	return steps
}
