package delta

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
)

// maxGroupingSets bounds the state tables of one GROUP BY.
const maxGroupingSets = 64

// group compiles GROUP BY, and rewrites the expressions above it over the columns of its result.
func (c *compiler) group(input *relation, groupBy []*pg.Node, distinctSets bool, above []*pg.Node) (*relation, []*pg.Node) {
	keys, calls, groupings := &columnSet{compiler: c}, &columnSet{compiler: c}, &columnSet{compiler: c}
	sets := groupingSets(groupBy, keys)
	if distinctSets {
		slices.SortFunc(sets, slices.Compare)
		sets = slices.CompactFunc(sets, func(a, b []string) bool { return subset(a, b) && subset(b, a) })
	}
	listed := len(keys.outputs)
	var lift func(expression *pg.Node, inSubquery bool) *pg.Node
	lift = func(expression *pg.Node, inSubquery bool) *pg.Node {
		return replace(expression, func(node *pg.Node) *pg.Node {
			switch {
			case !inSubquery && c.isAggregate(node):
				return columnRef(calls.add(proto.CloneOf(node)))
			case !inSubquery && node.GetGroupingFunc() != nil:
				return columnRef(groupings.add(proto.CloneOf(node)))
			case !inSubquery && node.GetSelectStmt() != nil:
				return lift(node, true)
			case (isValue(node) || node.GetAConst() != nil && len(sets) > 1) && keys.find(node) != "":
				return columnRef(keys.find(node))
			case slices.Contains(input.columns, columnName(node)):
				return columnRef(keys.add(proto.CloneOf(node))) // a grouped primary key determines it
			}
			return nil
		})
	}
	above = mapped(above, func(expression *pg.Node) *pg.Node { return lift(expression, false) })

	aggregate := c.aggregator(input, keys.outputs, calls.outputs, len(sets) > 1)
	columns := slices.Concat(namesOf(keys.outputs), namesOf(calls.outputs), namesOf(groupings.outputs))
	var arms []*relation
	for _, set := range sets {
		set = among(namesOf(keys.outputs), union(set, namesOf(keys.outputs[listed:])))
		arms = append(arms, c.project(aggregate(set), nil, mapped(columns, func(column string) output {
			if i := slices.Index(namesOf(groupings.outputs), column); i >= 0 {
				return output{column, groupingBits(groupings.outputs[i].expression.GetGroupingFunc(), keys, set)}
			} else if slices.Contains(namesOf(keys.outputs), column) && !slices.Contains(set, column) {
				return output{column, parseExpression(c.typedNull(column))}
			}
			return output{column, columnRef(column)}
		})))
	}
	if len(arms) == 1 {
		return arms[0], above
	}
	c.explain("grouping sets", fmt.Sprintf("each of the %d sets is a GROUP BY of its own", len(sets)))
	return c.unionAll(columns, arms...), above
}

func groupingBits(call *pg.GroupingFunc, keys *columnSet, set []string) *pg.Node {
	bits := int64(0)
	for _, argument := range call.Args {
		if bits <<= 1; !slices.Contains(set, keys.find(argument)) {
			bits |= 1
		}
	}
	return pg.MakeAConstIntNode(bits, 0)
}

// groupingSets returns the sets of key columns that a GROUP BY list stands for: the product of its items' sets.
func groupingSets(items []*pg.Node, keys *columnSet) [][]string {
	sets := [][]string{nil}
	for _, item := range items {
		sets = product(sets, itemSets(item, keys))
	}
	return sets
}

func product(sets, others [][]string) [][]string {
	if len(sets)*len(others) > maxGroupingSets {
		refuse("it has more than %d grouping sets", maxGroupingSets)
	}
	var all [][]string
	for _, set := range sets {
		for _, other := range others {
			all = append(all, slices.Sorted(slices.Values(union(set, other))))
		}
	}
	return all
}

func itemSets(item *pg.Node, keys *columnSet) [][]string {
	if row := item.GetRowExpr(); row.GetRowFormat() == pg.CoercionForm_COERCE_IMPLICIT_CAST {
		return groupingSets(row.Args, keys)
	}
	grouping := item.GetGroupingSet()
	if grouping == nil {
		return [][]string{{keys.add(item)}}
	}
	parts := mapped(grouping.Content, func(part *pg.Node) [][]string { return itemSets(part, keys) })
	if grouping.Kind == pg.GroupingSetKind_GROUPING_SET_SETS {
		return slices.Concat(parts...)
	}
	sets := [][]string{nil}
	for _, part := range parts {
		if grouping.Kind == pg.GroupingSetKind_GROUPING_SET_ROLLUP {
			sets = append(sets, union(sets[len(sets)-1], part[0]))
		} else {
			sets = product(sets, [][]string{nil, part[0]})
		}
	}
	return sets
}
