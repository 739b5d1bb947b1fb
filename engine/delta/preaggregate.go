package delta

import (
	"cmp"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// minReduction is how many rows must fall into each partial group for one to be worth keeping.
const minReduction = 20

// preaggregation groups the one input that feeds all of a query's aggregates before it is joined. A changed
// row of another input then meets one partial total, and not each of the rows behind it.
type preaggregation struct {
	*compiler
	calls []*pg.FuncCall
	// elsewhere are the columns used outside the calls.
	elsewhere []string
	partials  []foldedCall
}

// newPreaggregation returns nil unless every aggregate can be had from partial results. Arguments must be
// bare columns: an expression would be evaluated for rows that the join drops.
func (c *compiler) newPreaggregation(expressions []*pg.Node) *preaggregation {
	p, eligible := &preaggregation{compiler: c}, true
	p.elsewhere = references(p.rewrite(expressions, func(node *pg.Node) *pg.Node {
		call := node.GetFuncCall()
		eligible = eligible && canFold(node) && call.AggFilter == nil && (call.AggStar || columnName(call.Args[0]) != "") &&
			slices.Contains([]string{"count", "sum", "avg", "min", "max"}, functionName(call))
		p.calls = append(p.calls, &pg.FuncCall{Funcname: call.GetFuncname(), Args: call.GetArgs()})
		return pg.MakeAConstIntNode(0, 0)
	})...)
	if !eligible || len(p.calls) == 0 {
		return nil
	}
	return p
}

func (p *preaggregation) rewrite(expressions []*pg.Node, with func(call *pg.Node) *pg.Node) []*pg.Node {
	return mapped(expressions, func(expression *pg.Node) *pg.Node {
		return replace(expression, func(node *pg.Node) *pg.Node {
			if p.isAggregate(node) {
				return with(node)
			} else if node.GetSelectStmt() != nil {
				return node
			}
			return nil
		})
	})
}

func argumentOf(call *pg.FuncCall) string { return list(references(call.Args...)...) }

func (p *preaggregation) partial(function, argument string) string {
	i := slices.IndexFunc(p.partials, func(call foldedCall) bool { return call.function == function && call.argument == argument })
	if i < 0 {
		i, p.partials = len(p.partials), append(p.partials, foldedCall{p.newName("c"), function, argument})
	}
	return p.partials[i].name
}

// reduce groups one of the inputs if that pays, and returns the new columns. linking are the columns that conditions need.
func (p *preaggregation) reduce(inputs []*relation, linking []string) []string {
	arguments := nonEmpty(mapped(p.calls, argumentOf))
	candidates, _ := split(inputs, func(input *relation) bool { return subset(arguments, input.columns) })
	if len(inputs) < 2 || len(candidates) == 0 {
		return nil
	}
	size := func(input *relation) float64 { return p.estimate("SELECT FROM " + input.name) }
	facts := slices.MaxFunc(candidates, func(a, b *relation) int { return cmp.Compare(size(a), size(b)) })
	keys := among(facts.columns, union(linking, p.elsewhere))
	if len(keys) == 0 || slices.ContainsFunc(keys, func(key string) bool { return !p.types[key].Exact }) ||
		slices.ContainsFunc(p.calls, func(call *pg.FuncCall) bool {
			return slices.Contains([]string{"sum", "avg"}, functionName(call)) &&
				!slices.Contains([]string{"int2", "int4", "int8", "numeric"}, p.types[argumentOf(call)].Builtin)
		}) ||
		p.estimate("SELECT DISTINCT "+list(keys...)+" FROM "+facts.name)*minReduction > size(facts) {
		return nil
	}
	for _, call := range p.calls {
		p.fromPartials(call)
	}
	p.explain("GROUP BY before the join", "partial totals are kept for each value of the join key")
	inputs[slices.Index(inputs, facts)] = p.folded(facts, keys, p.partials)
	return mapped(p.partials, func(call foldedCall) string { return call.name })
}

// fromPartials returns a call's value as an aggregate of partial results.
func (p *preaggregation) fromPartials(call *pg.FuncCall) *pg.Node {
	function, argument := functionName(call), argumentOf(call)
	switch builtin := p.types[argument].Builtin; {
	case function == "count":
		return parseExpression(fmt.Sprintf("coalesce(sum(%s), 0)::bigint", p.partial(function, argument)))
	case function == "avg":
		return parseExpression(fmt.Sprintf("sum(%s) / nullif(sum(%s), 0)", p.partial("sum", argument), p.partial("count", argument)))
	case function == "sum" && (builtin == "int2" || builtin == "int4"):
		return parseExpression(fmt.Sprintf("sum(%s)::bigint", p.partial(function, argument)))
	}
	return parseExpression(fmt.Sprintf("%s(%s)", function, p.partial(function, argument)))
}

// over returns the expressions as they stand after reduce.
func (p *preaggregation) over(expressions []*pg.Node) []*pg.Node {
	if p == nil || len(p.partials) == 0 {
		return expressions
	}
	return p.rewrite(expressions, func(node *pg.Node) *pg.Node { return p.fromPartials(node.GetFuncCall()) })
}
