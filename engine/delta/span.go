package delta

import (
	"fmt"
	"slices"
)

// span is the range of time in which one scan's rows changed without sending them, as when a partition is dropped.
// A GROUP BY on buckets of that time can recompute the range. Anything else that reads the scan needs every change.
type span struct {
	// scan names the table's present rows, and variable the array that holds the two ends.
	scan, column, variable string
	// absorbers are the state tables that recompute the range.
	absorbers []*store
}

// recomputeSpan replaces a store's groups in the span of a source, if one of its keys is a bucket of that source's time.
func (c *compiler) recomputeSpan(input *relation, s *store, gone array, keys []string, over func(from string) string) {
	for _, key := range keys {
		b, isBucket := c.buckets[key]
		if !isBucket {
			b = bucket{key: columnRef(key), time: columnRef(key), width: "PT0S", margin: "0"}
		}
		changed := c.spans[b.column()]
		if changed == nil || !slices.Contains(input.columns, changed.column) {
			continue
		}
		changed.absorbers = append(changed.absorbers, s)
		first, last, timeType := c.newName("first"), c.newName("last"), c.types[changed.column].Builtin
		c.variables = append(c.variables, first+" "+c.types[key].Builtin+";", last+" "+c.types[key].Builtin+";")
		inside := fmt.Sprintf("%s BETWEEN %s AND %s", key, first, last)
		c.emit(changed.variable+" IS NOT NULL",
			// Where clocks go back, a time near an end can fall into a bucket beyond that end's.
			fmt.Sprintf(`SELECT min(%[1]s), max(%[1]s)
FROM (SELECT unnest(ARRAY[%[2]s[1] + step, %[2]s[2] - step])::%[3]s AS %[4]s FROM generate_series(0, 180) n, make_interval(mins => n) step) near
WHERE %[4]s BETWEEN %[2]s[1] AND %[2]s[2]
INTO %[5]s, %[6]s;`, sql(b.key), changed.variable, timeType, changed.column, first, last),
			"setting := freshet_internal.plan_afresh(true);",
			fmt.Sprintf("SELECT %s, array_agg(ctid) FROM %s WHERE %s OR ctid IN (SELECT unnest(%s))\nINTO %s, %[4]s;",
				gone.gather(list(s.columns...)), s.table, inside, s.hide.name, gone.name),
			c.complete(fmt.Sprintf("SELECT %s FROM (%s) q", s.add.gather("q.*"), indent(fmt.Sprintf("SELECT * FROM %s WHERE (%s) IS NOT TRUE\nUNION ALL (%s)",
				s.add.rows(), inside, over(fmt.Sprintf("(SELECT * FROM %s i WHERE %s AND %s) i", input.name, b.covers(first, last, timeType), inside))))), maintaining)+
				"\nINTO "+s.add.name+";")
		return
	}
}

// absorbed reports whether a scan's rows reach the result only through state tables that recompute its span.
func (c *compiler) absorbed(changed *span) bool {
	return slices.ContainsFunc(c.stores, func(s *store) bool { return slices.Contains(changed.absorbers, s) }) &&
		c.uses(c.result.name, changed.scan) == 0 && !slices.ContainsFunc(c.stores, func(s *store) bool {
		uses := c.uses(c.views[s.name].load, changed.scan)
		return uses > 1 || uses == 1 != slices.Contains(changed.absorbers, s)
	})
}

// uses counts the ways in which a text reads a scan other than through a state table.
func (c *compiler) uses(text, scan string) (count int) {
	c.renameViews(text, func(name string) string {
		if name == scan {
			count++
		} else if v := c.views[name]; v.load == "" {
			count += c.uses(v.sql, scan)
		}
		return name
	})
	return count
}

// find returns the steps of the changes function that set a span from the markers in some pending rows, or from them all
// if they are a bulk. Any other marker is unsent.
func (s *span) find(pending, timeColumn string) string {
	return fmt.Sprintf(`whole := bulk AND EXISTS (SELECT FROM %[1]s OFFSET %[4]d);
SELECT CASE WHEN count(*) > 0 THEN ARRAY[min(%[2]s), max(%[2]s)] END, count(*) > count(%[2]s) FROM %[1]s AND (w = 0 OR whole)
INTO %[3]s, unsent;`, pending, timeColumn, s.variable, bulkRows)
}

// bulkRows is the fewest changes to one source for which a refresh that has too many may recompute their span.
const bulkRows = 500
