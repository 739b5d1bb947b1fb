package delta

import (
	"fmt"
	"slices"
	"strings"
)

// keySet is an array of group keys.
type keySet struct {
	array
	keys []string
}

func (c *compiler) newKeySet(keys []string) keySet {
	return keySet{c.newArray("keys", c.rowType(keys)), keys}
}

// holds returns the condition that a row's key is in the set.
func (c *compiler) holds(set keySet, qualifier string) string {
	return fmt.Sprintf("EXISTS (SELECT FROM %s k WHERE %s)", set.rows(), c.sameGroup("k.", qualifier, set.keys))
}

// matching returns a FROM item for the present rows whose key is in a set. Plain equality lets Postgres
// use the sources' indexes; keys with NULLs take a second search, which runs only if there are any.
func (c *compiler) matching(input *relation, set keySet) string {
	if len(set.keys) == 0 {
		return input.name
	}
	var searched, equal, null []string
	rows := input.name
	for _, key := range set.keys {
		equal, null = append(equal, fmt.Sprintf("k.%[1]s %[2]s i.%[1]s", key, c.types[key].Equal)), append(null, key+" IS NOT DISTINCT FROM NULL")
		if b, isBucket := c.buckets[key]; isBucket && slices.Contains(input.columns, b.column()) {
			searched, equal = append(searched, b.column()), append(equal, b.covers("k."+key, "k."+key, c.types[b.column()].Builtin))
			// Postgres expects a join on a range to match a ninth of the table, and would scan it all.
			if c.indexed[b.column()] && !slices.ContainsFunc(set.keys, func(other string) bool { return c.indexed[other] }) {
				rows = fmt.Sprintf("(SELECT i.* FROM (SELECT DISTINCT %[1]s FROM %[2]s) k,\nLATERAL (SELECT * FROM %[3]s i WHERE i.%[1]s = k.%[1]s AND %[4]s LIMIT ALL) i LIMIT ALL)",
					key, set.rows(), input.name, equal[len(equal)-1])
			}
		} else {
			searched = append(searched, key)
		}
	}
	input.searchBy(union(searched))
	return "(" + indent(fmt.Sprintf("SELECT i.* FROM (SELECT DISTINCT %[6]s FROM %[2]s) k, %[7]s i WHERE %[3]s\n"+
		"UNION ALL SELECT * FROM %[1]s i WHERE EXISTS (SELECT FROM %[2]s WHERE %[4]s) AND (%[4]s) AND %[5]s",
		input.name, set.rows(), strings.Join(equal, " AND "), strings.Join(null, " OR "), c.holds(set, "i."), list(set.keys...), rows)) + ") i"
}

// partitioned keeps the result of a computation that treats each key's rows by themselves, and runs it
// again for the keys in the input's delta. over returns the computation; its columns include the keys.
func (c *compiler) partitioned(input *relation, keys, columns []string, over func(from string) string) *relation {
	if len(keys) == 0 {
		return c.recomputed(columns, over(input.name), c.hold(input).changed)
	}
	input = c.hold(c.searchable(input))
	s := c.newStore(columns, over(input.name))
	c.indexByHash(s, keys)
	touched, gone := c.newKeySet(keys), c.newArray("gone", s.table)
	c.emit(input.condition(),
		c.collect(touched.array, fmt.Sprintf("SELECT DISTINCT %s, 1 FROM %s", list(keys...), input.deltaRows("d"))),
		c.fetch(s, gone, fmt.Sprintf("%s k, LATERAL (SELECT ctid, * FROM %s s WHERE %s OFFSET 0) s", touched.rows(), s.table, c.sameGroup("k.", "s.", keys))),
		c.collect(s.add, over(c.matching(input, touched))))
	c.recomputeSpan(input, s, gone, keys, over)
	return c.replaced(s, gone)
}

// fetch returns the step that hides some stored rows and keeps their values.
func (c *compiler) fetch(s *store, gone array, from string) string {
	return byIndex(c.into(fmt.Sprintf("SELECT %s, array_agg(s.ctid) FROM %s", gone.gather(qualify("s.", s.columns)), from), gone, s.hide))
}

// recomputed keeps the result of a query, and runs it again when one of some conditions holds.
// Only the rows that differ are written.
func (c *compiler) recomputed(columns []string, query string, changed []string) *relation {
	s := c.newStore(columns, query)
	c.indexByHash(s, columns)
	rows := c.present(s)
	rows.changed = changed
	rows.delta = fmt.Sprintf("SELECT *, 1::bigint AS w FROM (%s) fresh\nUNION ALL SELECT *, -1 FROM %s", indent(c.views[s.name].load), s.table)
	held := c.hold(&rows)
	c.absorb(held, s)
	return held
}
