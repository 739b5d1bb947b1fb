package delta

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"

	"freshet/rewrite/syntax"
)

func (c *compiler) lookUp(table *pg.RangeVar) *Source {
	i := slices.IndexFunc(c.query.Relations, func(s Source) bool { return s.Schema == table.Schemaname && s.Name == table.Relname })
	if i < 0 {
		return nil
	}
	return &c.query.Relations[i]
}

// baseValue returns a table's column without its domain.
func baseValue(column Column) string {
	if column.Domain {
		return syntax.QuoteName(column.Name) + "::" + column.Type
	}
	return syntax.QuoteName(column.Name)
}

// adviceRows is the size from which a scan of a source is worth avoiding.
const adviceRows = 1000

// scan returns one occurrence of a table. wanted names its columns by position; "" leaves one out.
func (c *compiler) scan(source *Source, only bool, wanted []string) *relation {
	for position, name := range wanted {
		i := slices.IndexFunc(source.Used, func(used Column) bool { return used.Name == source.ColumnNames[position] })
		if name != "" && i < 0 {
			refuse("column %q is not captured", source.ColumnNames[position])
		} else if name != "" {
			c.types[name], c.indexed[name] = source.Used[i], slices.Contains(source.Indexed, source.Used[i].Name)
		}
	}
	columns, from := nonEmpty(wanted), source.Qualified
	if only {
		from = "ONLY " + from
	}
	name := c.define("source", columns, "SELECT "+each(columns, func(name string) string { return baseValue(c.types[name]) + " AS " + name })+" FROM "+from)
	f := fetch{Source: source, only: only, read: columns}
	if i := slices.IndexFunc(columns, func(column string) bool { return c.types[column].Name == source.Buffer.TimeColumn }); i >= 0 && !only {
		f.span = &span{scan: name, column: columns[i], variable: "span_" + columns[i]}
		c.spans[columns[i]] = f.span
	}
	return c.fetched(relation{
		name: name, source: name, columns: columns,
		index: func(searched []string) {
			names := mapped(searched, func(column string) string { return c.types[column].Name })
			if source.Rows >= adviceRows && len(among(names, source.Indexed)) == 0 {
				c.explain("missing index", fmt.Sprintf("CREATE INDEX ON %s (%s);", source.Qualified, each(names, syntax.QuoteName)))
			}
		},
	}, f)
}

// anyChange returns the condition that a table has changed in the columns in use.
func (c *compiler) anyChange(source *Source, only bool) []string {
	return c.scan(source, only, mapped(source.ColumnNames, func(name string) string {
		if slices.ContainsFunc(source.Used, func(used Column) bool { return used.Name == name }) {
			return c.newName("c")
		}
		return ""
	})).changed
}

// pushDown has the buffer's reader test the conditions that it safely can, and keep only the columns still
// needed. It returns the other conditions.
func (c *compiler) pushDown(input *relation, conjuncts []*pg.Node, needed []string) (*relation, []*pg.Node) {
	plain, rest := split(conjuncts, func(conjunct *pg.Node) bool {
		// A cast of a user's type can be a user's function.
		return isPlainTest(conjunct) && !slices.ContainsFunc(references(conjunct), func(name string) bool { return c.types[name].Builtin == "" })
	})
	columns := among(input.columns, union(needed, references(rest...)))
	if input.fetch == nil || len(plain) == 0 && len(columns) == len(input.columns) {
		return input, conjuncts
	}
	narrower := *input.fetch
	narrower.filter = slices.Concat(narrower.filter, plain)
	name := c.define("filter", columns, "SELECT "+list(columns...)+" FROM "+input.name+where(conjunction(plain)))
	return c.fetched(relation{name: name, source: input.source, columns: columns, index: input.index}, narrower), rest
}

// isPlainTest reports whether a condition only compares columns and constants by built-in operators. It
// will run as the service role and on row versions that never committed, so it must call nothing and never fail.
func isPlainTest(condition *pg.Node) bool {
	return !slices.ContainsFunc(syntax.Find[*pg.Node](condition), func(node *pg.Node) bool {
		switch n := node.Node.(type) {
		case *pg.Node_ColumnRef, *pg.Node_AConst, *pg.Node_String_, *pg.Node_BoolExpr, *pg.Node_NullTest, *pg.Node_AArrayExpr, *pg.Node_Integer:
			return false
		case *pg.Node_TypeCast:
			name := syntax.Strings(n.TypeCast.TypeName.Names)
			return len(name) > 1 && name[0] != "pg_catalog" || len(references(node)) > 0 && name[len(name)-1] != "text"
		case *pg.Node_AExpr:
			operator := syntax.Strings(n.AExpr.Name)
			compares := slices.Contains([]string{"=", "<>", "<", ">", "<=", ">="}, operator[0]) ||
				slices.Contains([]string{"~~", "!~~"}, operator[0]) && len(references(n.AExpr.Rexpr)) == 0
			return len(operator) > 1 || !compares && len(references(node)) > 0
		}
		return true
	})
}
