package delta

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"freshet/rewrite/syntax"
)

// fetch is one reading of a table's pending changes, filtered and netted.
type fetch struct {
	*Source
	// only leaves out the table's children.
	only bool
	// read are the columns that the filter can use, and columns those that are kept.
	read, columns []string
	filter        []*pg.Node
	into          array
	// span is set if the table is partitioned by a column in read.
	span *span
}

// fetched returns a relation whose delta comes straight from the buffers.
func (c *compiler) fetched(rows relation, f fetch) *relation {
	f.columns, f.into = rows.columns, array{c.newName("changes"), c.object(c.newName("row"))}
	c.fetches, c.isArray[f.into.name] = append(c.fetches, &f), true
	rows.fetch, rows.held = &f, f.into.name
	return heldIn(rows, f.into)
}

// dropUnusedFetches leaves out those that narrower ones have replaced.
func (c *compiler) dropUnusedFetches() {
	used := regexp.MustCompile(`changes\d+`).FindAllString(strings.Join(c.steps, "\n"), -1)
	c.fetches = slices.DeleteFunc(c.fetches, func(f *fetch) bool { return !slices.Contains(used, f.into.name) })
}

// settleSpans keeps the spans that the program can recompute.
func (c *compiler) settleSpans() (kept []*span) {
	for _, f := range c.fetches {
		if f.span != nil && !c.absorbed(f.span) {
			f.span = nil
		} else if f.span != nil && !slices.Contains(kept, f.span) {
			kept = append(kept, f.span)
			c.explain("partitions of "+f.Qualified, "one that is dropped, truncated or loaded in bulk has only the buckets in its range recomputed")
		}
	}
	return kept
}

func (c *compiler) fenced() bool {
	return slices.ContainsFunc(c.query.Relations, func(s Source) bool { return s.Buffer.Fenced })
}

// changesFunction returns the function that reads the buffers for the owner, who has no right to them.
// Behind a fence it is volatile, which gives it a fresh snapshot that sees what capture has just written.
func (c *compiler) changesFunction() string {
	volatility, pending := "STABLE", "(xid >= unseen OR xid = ANY (running))"
	if c.fenced() {
		volatility, pending = "VOLATILE", pending+" AND pg_visible_in_snapshot(xid, snapshot)"
	}
	var results, steps []string
	for _, f := range c.fetches {
		results = append(results, "OUT "+f.into.name+" "+f.into.element+"[]")
		buffered := fmt.Sprintf("freshet_private.s%d_buffer\nWHERE %s", f.Buffer.Source, pending)
		if f.only {
			buffered += " AND origin IS NULL"
		}
		stop := when("unsent", fmt.Sprintf("RAISE '%% was truncated or altered, or lost a partition', %s USING ERRCODE = 'FR003';", syntax.QuoteText(f.Qualified)))
		if f.span != nil {
			if result := "OUT " + f.span.variable + " " + c.types[f.span.column].Builtin + "[]"; !slices.Contains(results, result) {
				results = append(results, result)
			}
			steps = append(steps, f.span.find(buffered, fmt.Sprint("a", f.Buffer.Attnums[f.Buffer.TimeColumn])), stop)
			buffered += " AND w <> 0 AND NOT whole"
		}
		if c.shape.Slicing != nil {
			buffered += " AND " + c.shape.Slicing.Test
		}
		from := "(" + indent(fmt.Sprintf("SELECT %s FROM %s",
			list(each(f.read, func(name string) string { return fmt.Sprintf("a%d AS %s", f.Buffer.Attnums[c.types[name].Name], name) }), "w"), buffered)) + ") d"
		if len(f.filter) > 0 {
			from += where(conjunction(f.filter) + " OR w = 0")
		}
		net := c.netted(f.columns, from, "bool_or(w = 0) AS marked", "sum(w::int) <> 0 OR bool_or(w = 0)")
		steps = append(steps, fmt.Sprintf("SELECT %s, bool_or(marked) FROM (%s) q\nINTO %s, unsent;", f.into.gather(list(list(f.columns...), "w")), indent(net), f.into.name), stop)
	}
	return fmt.Sprintf(`CREATE FUNCTION %s(%s)
LANGUAGE plpgsql %s SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_sort = off AS %s`,
		c.object("changes"), list("frontier pg_snapshot", "snapshot pg_snapshot", "bulk boolean", "slice text[]", "OUT unsent boolean", list(results...)), volatility,
		syntax.QuoteText(block([]string{
			"whole boolean;",
			"unseen CONSTANT xid8 := pg_snapshot_xmax(frontier);",
			"running CONSTANT xid8[] := string_to_array(split_part(frontier::text, ':', 3), ',');",
		}, steps)))
}
