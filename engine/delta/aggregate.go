package delta

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// aggregator returns a function that groups the input by some of the keys and computes the calls.
func (c *compiler) aggregator(input *relation, keys, calls []output, reused bool) func(keys []string) *relation {
	keys = c.withBuckets(keys)
	if slices.ContainsFunc(calls, func(call output) bool { return !canFold(call.expression) }) {
		input, expressions := c.hoist(input, expressionsOf(calls), nil, keys)
		if reused {
			input = c.hold(c.searchable(input))
		}
		c.explain("GROUP BY", "each changed group is read again, since not all of its aggregates can be folded")
		return func(keys []string) *relation {
			targets := passThrough(keys)
			for i, call := range calls {
				targets = append(targets, output{call.name, expressions[i]})
			}
			return c.partitioned(input, keys, namesOf(targets), func(from string) string {
				return "SELECT " + targetList(targets) + "\nFROM " + from + clause("GROUP BY", list(keys...))
			})
		}
	}
	inputs := columnSet{compiler: c, outputs: keys}
	var folds []foldedCall
	for _, call := range calls {
		folded := foldedCall{name: call.name, function: functionName(call.expression.GetFuncCall())}
		if argument := foldArgument(call.expression.GetFuncCall()); argument != nil {
			folded.argument = inputs.add(argument)
		}
		folds = append(folds, folded)
	}
	if input = c.evaluate(input, nil, inputs.outputs); reused {
		input = c.hold(input)
	}
	return func(keys []string) *relation { return c.folded(input, keys, folds) }
}

// columnSet gives each distinct expression a column. A bare column keeps its name.
type columnSet struct {
	*compiler
	outputs []output
}

func (s *columnSet) find(expression *pg.Node) string {
	text := sql(expression)
	if i := slices.IndexFunc(s.outputs, func(o output) bool { return sql(o.expression) == text }); i >= 0 {
		return s.outputs[i].name
	}
	return ""
}

func (s *columnSet) add(expression *pg.Node) string {
	name := s.find(expression)
	if name == "" {
		if name = columnName(expression); name == "" {
			name = s.newName("c")
		}
		s.outputs = append(slices.Clip(s.outputs), output{name, expression})
	}
	return name
}

type foldedCall struct{ name, function, argument string }

// folded groups by keeping partial results, and merging those of the delta into them.
func (c *compiler) folded(input *relation, keys []string, calls []foldedCall) *relation {
	g := &grouping{folder: folder{compiler: c}, keys: keys, calls: calls}
	g.rowCount()
	for _, key := range keys {
		if spelling := c.spelling("", key); spelling != "" {
			g.variant(spelling)
		}
	}
	for _, call := range calls {
		g.results = append(g.results, g.fold(call.function, call.argument))
	}
	maintenance := "changes are added to each group's stored totals"
	if len(g.alarms) > 0 {
		if input.costly { // a group is read again too rarely to pay for any other copy
			input = c.stored(input)
		}
		maintenance += "; a group is read again after a deletion that cannot be undone, such as of its minimum"
	}
	if len(calls) > 0 {
		c.explain("GROUP BY", maintenance)
	} else {
		c.explain("DISTINCT", maintenance)
	}

	s := c.newStore(slices.Concat(g.identity(), mapped(g.parts, func(p part) string { return p.name })), g.partials(input.name))
	if s.paired = true; len(keys) > 0 {
		c.indexByHash(s, keys)
	}
	gone := c.newArray("gone", s.table)
	c.emit(input.condition(), g.steps(input, s, gone)...)
	c.recomputeSpan(input, s, gone, keys, g.partials)

	columns := slices.Concat(keys, mapped(calls, func(call foldedCall) string { return call.name }))
	state := c.present(s)
	return &relation{
		name: c.define("grouped", columns, g.combine(s.name, "")), columns: columns, costly: !g.single(), ready: g.single() && len(calls) > 0,
		index: state.searchBy, grouped: true,
		delta:   g.combine(gone.rows()+" s", "-1::bigint AS w") + "\nUNION ALL " + g.combine(s.add.rows()+" s", "1"),
		changed: []string{gone.filled(), s.add.filled()},
	}
}

// grouping writes the SQL of one folded GROUP BY.
type grouping struct {
	folder
	keys    []string
	calls   []foldedCall
	results []func(gatherer) string
}

func (g *grouping) variantNames() []string {
	return mapped(g.variants, func(v variant) string { return v.name })
}

// identity returns the columns that identify a state row.
func (g *grouping) identity() []string { return slices.Concat(g.keys, g.variantNames()) }

func (g *grouping) grouped(from, values string) string {
	return fmt.Sprintf("SELECT %s\nFROM %s%s",
		list(list(g.keys...), each(g.variants, func(v variant) string { return v.expression + " AS " + v.name }), values),
		from, clause("GROUP BY", list(list(g.keys...), each(g.variants, func(v variant) string { return v.expression }))))
}

// partials returns the state rows for some input rows.
func (g *grouping) partials(from string) string {
	query := g.grouped(from, each(g.parts, func(p part) string { return p.load + " AS " + p.name }))
	if len(g.identity()) == 0 {
		query += "\nHAVING count(*) > 0"
	}
	return query
}

// single reports whether each group has one state row.
func (g *grouping) single() bool { return len(g.variants) == 0 && len(g.keys) > 0 }

// combine returns the result rows for some whole groups of state rows.
func (g *grouping) combine(from, weight string) string {
	single := g.single()
	gather := func(function, value string, ordered bool) string {
		if single {
			return value
		} else if ordered && len(g.variants) > 0 {
			value += " ORDER BY " + list(g.variantNames()...)
		}
		return function + "(" + value + ")"
	}
	targets := mapped(g.keys, func(key string) string {
		if g.types[key].Exact {
			return key
		}
		return gather("freshet_internal.any_of", key, true) + "::" + g.types[key].Type + " AS " + key
	})
	for i, result := range g.results {
		targets = append(targets, result(gather)+" AS "+g.calls[i].name)
	}
	query := "SELECT " + list(list(targets...), weight) + "\nFROM " + from
	switch {
	case single:
		return query
	case len(g.keys) == 0:
		return query + "\nGROUP BY ()"
	}
	return query + "\nGROUP BY " + list(g.keys...)
}

// steps merges the delta into the state rows of its groups. Stored rows are found by hash alone: those of
// another group with the same hash come out of the merge as they went in.
func (g *grouping) steps(input *relation, s *store, gone array) []string {
	signed := slices.Concat(g.parts, mapped(g.alarms, func(a alarm) part { return a.part }))
	stored := s.table + " s"
	if len(g.keys) > 0 {
		stored += fmt.Sprintf(" WHERE %s = ANY (ARRAY(SELECT %[1]s FROM change))", g.hash("", g.keys))
	}
	alarmed := strings.Join(append(mapped(g.alarms, func(a alarm) string { return a.condition }), "false"), " OR ")
	reread, arrays, rereads := keySet{}, []array{s.add, s.hide, gone}, ""
	if len(g.alarms) > 0 {
		reread = g.newKeySet(g.keys)
		arrays = append(arrays, reread.array)
		rereads = fmt.Sprintf(",\n       %s FILTER (WHERE kept AND alarmed)", reread.gather(list(list(g.keys...), "1")))
	}
	merge := byIndex(g.into(fmt.Sprintf(`WITH change AS MATERIALIZED (%s),
former AS MATERIALIZED (SELECT ctid, * FROM %s)
SELECT %s FILTER (WHERE kept),
       array_agg(place) FILTER (WHERE kept) || array_agg(place) FILTER (WHERE NOT kept),
       (SELECT %s FROM former)%s
FROM (
    SELECT %s, min(place) AS place, sum(%s) <> 0 AS kept
    FROM (SELECT NULL::tid AS place, * FROM change UNION ALL SELECT ctid, %s FROM former) q%s) merged`,
		indent(g.grouped(input.deltaRows("d"), each(signed, func(p part) string { return p.change + " AS " + p.name }))), stored,
		s.add.gather(list(s.columns...)), gone.gather(list(s.columns...)), rereads,
		list(list(g.identity()...), each(g.parts, func(p part) string { return p.merge + "(" + p.name + ") AS " + p.name }), alarmed+" AS alarmed"), g.rowCount(),
		list(list(s.columns...), each(g.alarms, func(alarm) string { return "NULL" })), clause("    GROUP BY", list(g.identity()...))), arrays...))
	if len(g.alarms) == 0 {
		return []string{merge}
	}
	// An index is worth advice only where deletions are likely to need it.
	searched := *input
	if !slices.ContainsFunc(g.alarms, func(a alarm) bool { return !strings.Contains(a.change, "NaN") }) {
		searched.index = noIndex
	}
	return []string{merge, when(reread.filled(), g.collect(s.add,
		fmt.Sprintf("SELECT * FROM %s s WHERE NOT %s\nUNION ALL %s", s.add.rows(), g.holds(reread, "s."), g.partials(g.matching(&searched, reread)))))}
}
