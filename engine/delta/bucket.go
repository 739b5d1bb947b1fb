package delta

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"

	"freshet/rewrite/syntax"
)

// bucket says that a key is a time bucket of a column, so that its rows can be found by a range of the column.
type bucket struct {
	key, time *pg.Node
	// A row is no earlier than its key less margin, and no later than its key plus width and margin.
	width, margin string
}

func (b bucket) column() string { return columnName(b.time) }

// bucketWidths has the units of date_trunc that are worth a range.
var bucketWidths = map[string]string{
	"second": "PT1S", "minute": "PT1M", "hour": "PT1H", "day": "P1D", "week": "P7D", "month": "P1M", "quarter": "P3M", "year": "P1Y",
}

func isTime(column Column) bool {
	return slices.Contains([]string{"timestamp", "timestamptz", "date"}, column.Builtin)
}

// withBuckets notes the keys that are time buckets, and returns the keys with the columns behind those.
func (c *compiler) withBuckets(keys []output) []output {
	all := &columnSet{compiler: c, outputs: keys}
	for _, key := range keys {
		if b := c.bucketOf(key.expression); b.width != "" && isTime(c.types[b.column()]) {
			all.add(b.time)
			c.buckets[key.name] = b
		}
	}
	return all.outputs
}

func castName(expression *pg.Node) string {
	names := syntax.Strings(expression.GetTypeCast().GetTypeName().GetNames())
	return strings.TrimPrefix(strings.Join(names, "."), "pg_catalog.")
}

func literal(expression *pg.Node) string {
	return expression.GetTypeCast().GetArg().GetAConst().GetSval().GetSval()
}

// bucketOf returns a bucket with no width for any other expression.
func (c *compiler) bucketOf(key *pg.Node) bucket {
	b, call := bucket{key: key, margin: "0"}, key.GetFuncCall()
	switch name, builtin := functionName(call), len(call.GetFuncname()) == 1; {
	case castName(key) == "date":
		b.time, b.width = key.GetTypeCast().Arg, "P1D"
	case len(call.GetArgs()) < 2 || len(references(call.Args[2:]...)) > 0 || anyOccurs(call.Args[2:], c.readsRelations):
		return b
	case builtin && name == "date_trunc":
		b.time, b.width = call.Args[1], bucketWidths[strings.ToLower(literal(call.Args[0]))]
	case builtin && name == "date_bin", name == "time_bucket" && slices.Contains(c.query.Timescale, name):
		b.time, b.width = call.Args[1], literal(call.Args[0])
	}
	if cast := b.time.GetTypeCast(); castName(b.time) == "timestamptz" && c.types[columnName(cast.Arg)].Builtin == "date" {
		b.time = cast.Arg
	}
	// Canonical intervals are ISO 8601. We add them in the table's time zone, which need not be the bucket's.
	switch days, _, _ := strings.Cut(b.width, "T"); {
	case !strings.HasPrefix(b.width, "P"):
		b.width = ""
	case len(call.GetArgs()) > 2 && strings.ContainsAny(days, "YM"), functionName(call) == "time_bucket" && strings.ContainsAny(days, "YM"):
		b.margin = "5 days"
	case days != "P" || len(call.GetArgs()) > 2:
		b.margin = "3 hours" // a change of clocks can repeat midnight
	}
	return b
}

// covers returns a condition that holds for every row i in the buckets from one key to another.
func (b bucket) covers(first, last, timeType string) string {
	if timeType == "date" {
		timeType = "timestamp"
	}
	return fmt.Sprintf("i.%[1]s >= %[2]s::%[4]s - interval '%[6]s' AND i.%[1]s <= %[3]s::%[4]s + interval %[5]s + interval '%[6]s'",
		b.column(), first, last, timeType, syntax.QuoteText(b.width), b.margin)
}
