package delta

import (
	"cmp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"

	"freshet/rewrite/syntax"
)

// inlineCTEs replaces each reference to a common table expression by a subquery. A recursive one becomes
// a subquery with a WITH clause of its own. Canonical text qualifies tables, so a bare name is a CTE's.
func inlineCTEs(query *pg.SelectStmt) {
	// Innermost first, so that an inner name shadows an outer one.
	for _, holder := range slices.Backward(syntax.Find[*pg.SelectStmt](query)) {
		with := holder.WithClause
		if with == nil {
			continue
		}
		holder.WithClause = nil
		for i, node := range with.Ctes {
			cte := node.GetCommonTableExpr()
			body := cte.Ctequery.GetSelectStmt()
			names := renamed(outputNames(body), cte.Aliascolnames)
			if with.Recursive && len(referencesTo(cte.Ctename, body)) > 0 {
				names = append(names, cte.GetSearchClause().GetSearchSeqColumn(), cte.GetCycleClause().GetCycleMarkColumn(), cte.GetCycleClause().GetCyclePathColumn())
				names = slices.DeleteFunc(names, func(name string) bool { return name == "" })
				body = parseSelect("SELECT " + each(names, func(name string) string {
					return "recursion." + syntax.QuoteName(name) + " AS " + syntax.QuoteName(name)
				}) + " FROM " + syntax.QuoteName(cte.Ctename) + " recursion")
				body.WithClause = &pg.WithClause{Ctes: []*pg.Node{node}, Recursive: true}
			}
			users := []proto.Message{holder}
			for _, later := range with.Ctes[i+1:] {
				users = append(users, later)
			}
			for _, user := range users {
				for _, reference := range referencesTo(cte.Ctename, user) {
					alias := reference.GetRangeVar().Alias
					reference.Node = subselect(proto.CloneOf(body), cmp.Or(alias.GetAliasname(), cte.Ctename), renamed(names, alias.GetColnames())).Node
				}
			}
		}
	}
}

// referencesTo returns the FROM items that name a common table expression, except where one inside hides it.
func referencesTo(name string, tree proto.Message) []*pg.Node {
	var found []*pg.Node
	syntax.Walk(tree, func(m proto.Message) bool {
		if node, ok := m.(*pg.Node); ok && node.GetRangeVar().GetRelname() == name && node.GetRangeVar().Schemaname == "" {
			found = append(found, node)
		}
		inner, _ := m.(*pg.SelectStmt)
		return !slices.ContainsFunc(inner.GetWithClause().GetCtes(), func(cte *pg.Node) bool { return cte.GetCommonTableExpr().Ctename == name })
	})
	return found
}

func subselect(query *pg.SelectStmt, alias string, columns []string) *pg.Node {
	return &pg.Node{Node: &pg.Node_RangeSubselect{RangeSubselect: &pg.RangeSubselect{
		Subquery: selectNode(query), Alias: &pg.Alias{Aliasname: alias, Colnames: mapped(columns, pg.MakeStrNode)},
	}}}
}

// renamed applies a column alias list, which may be shorter than the columns.
func renamed(names []string, aliases []*pg.Node) []string {
	return append(syntax.Strings(aliases), names[min(len(aliases), len(names)):]...)
}

// outputNames returns the names of a canonical query's columns. Every one that is not a bare column has AS.
func outputNames(query *pg.SelectStmt) []string {
	if query.Larg != nil {
		return outputNames(query.Larg)
	}
	if len(query.ValuesLists) > 0 {
		return valuesNames(len(query.ValuesLists[0].GetList().Items))
	}
	return mapped(query.TargetList, func(target *pg.Node) string {
		parts := syntax.Strings(target.GetResTarget().Val.GetColumnRef().GetFields())
		return cmp.Or(target.GetResTarget().Name, append([]string{"?column?"}, parts...)[len(parts)])
	})
}
