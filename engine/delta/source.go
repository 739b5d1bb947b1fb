package delta

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"freshet/rewrite/syntax"
)

// capturedSource is the netted changes of one table, shared by all its occurrences in the query.
type capturedSource struct {
	*Source
	// only leaves out the table's children.
	only bool
	// columns names Source.Used in the delta.
	columns []string
	delta   array
}

func (c *compiler) lookUp(table *pg.RangeVar) *Source {
	i := slices.IndexFunc(c.query.Relations, func(s Source) bool { return s.Schema == table.Schemaname && s.Name == table.Relname })
	if i < 0 {
		return nil
	}
	return &c.query.Relations[i]
}

func (c *compiler) captured(source *Source, only bool) *capturedSource {
	for _, known := range c.sources {
		if known.Source == source && known.only == only {
			return known
		}
	}
	captured := &capturedSource{Source: source, only: only}
	for _, column := range source.Used {
		name := c.newName("c")
		captured.columns, c.types[name] = append(captured.columns, name), column
	}
	captured.delta = array{c.newName("changes"), c.object(c.newName("row"))}
	c.sources, c.isArray[captured.delta.name] = append(c.sources, captured), true
	return captured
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
	captured := c.captured(source, only)
	var columns, present, changed []string
	for position, name := range wanted {
		if name == "" {
			continue
		}
		i := slices.IndexFunc(source.Used, func(used Column) bool { return used.Name == source.ColumnNames[position] })
		if i < 0 {
			refuse("column %q is not captured", source.ColumnNames[position])
		}
		c.types[name] = source.Used[i]
		columns = append(columns, name)
		present, changed = append(present, baseValue(source.Used[i])+" AS "+name), append(changed, captured.columns[i]+" AS "+name)
	}
	from := source.Qualified
	if only {
		from = "ONLY " + from
	}
	return &relation{
		name: c.define("source", columns, "SELECT "+list(present...)+" FROM "+from), columns: columns,
		delta: "SELECT " + list(list(changed...), "w") + " FROM " + captured.delta.rows(), changed: []string{captured.delta.filled()},
		ready: len(columns) == len(source.Used),
		index: func(column string) {
			if name := c.types[column].Name; source.Rows >= adviceRows && !slices.Contains(source.Indexed, name) {
				c.explain("missing index", fmt.Sprintf("CREATE INDEX ON %s (%s);", source.Qualified, syntax.QuoteName(name)))
			}
		},
	}
}

func (c *compiler) fenced() bool {
	return slices.ContainsFunc(c.query.Relations, func(s Source) bool {
		return slices.ContainsFunc(s.Buffers, func(b Buffer) bool { return b.Fenced })
	})
}

// changesFunction returns the function that reads the buffers for the owner, who has no right to them.
// Behind a fence it is volatile, which gives it a fresh snapshot that sees what capture has just written.
func (c *compiler) changesFunction() string {
	volatility, pending := "STABLE", "(xid >= unseen OR xid = ANY (running))"
	if c.fenced() {
		volatility, pending = "VOLATILE", pending+" AND pg_visible_in_snapshot(xid, snapshot)"
	}
	var results, steps []string
	for _, source := range c.sources {
		results = append(results, "OUT "+source.delta.name+" "+source.delta.element+"[]")
		var buffers []string
		for _, buffer := range source.Buffers {
			if buffer.Own || !source.only {
				buffers = append(buffers, fmt.Sprintf("SELECT %s FROM freshet_private.s%d_buffer\nWHERE %s",
					list(each(source.Used, func(used Column) string { return fmt.Sprintf("a%d", buffer.Attnums[used.Name]) }), "w"), buffer.Source, pending))
			}
		}
		if len(buffers) == 0 {
			continue
		}
		values := list(list(source.columns...), "w")
		net := c.netted(source.columns, fmt.Sprintf("(%s) d (%s)", indent(strings.Join(buffers, "\nUNION ALL ")), values),
			"bool_or(w = 0) AS marked", "sum(w) <> 0 OR bool_or(w = 0)")
		steps = append(steps, fmt.Sprintf("SELECT %s, bool_or(marked) FROM (%s) q\nINTO %s, unsent;", source.delta.gather(values), indent(net), source.delta.name),
			when("unsent", fmt.Sprintf("RAISE '%% was truncated or altered', %s USING ERRCODE = 'FR003';", syntax.QuoteText(source.Qualified))))
	}
	return fmt.Sprintf(`CREATE FUNCTION %s(%s)
LANGUAGE plpgsql %s SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS %s`,
		c.object("changes"), list("frontier pg_snapshot", "snapshot pg_snapshot", "OUT unsent boolean", list(results...)), volatility,
		syntax.QuoteText(block([]string{
			"unseen CONSTANT xid8 := pg_snapshot_xmax(frontier);",
			"running CONSTANT xid8[] := string_to_array(split_part(frontier::text, ':', 3), ',');",
		}, steps)))
}
