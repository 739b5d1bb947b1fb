package delta

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v6"
)

// bucket says that a key is a time bucket of a column, so that its rows can be found by an index on the column.
type bucket struct{ column, width, margin string }

// bucketWidths has the units of date_trunc that are worth a range.
var bucketWidths = map[string]string{
	"second": "1 second", "minute": "1 minute", "hour": "1 hour", "day": "1 day", "week": "7 days",
	"month": "1 month", "quarter": "3 months", "year": "1 year",
}

// withBuckets notes the keys that are time buckets, and returns the keys with the columns behind those.
func (c *compiler) withBuckets(keys []output) []output {
	all := &columnSet{compiler: c, outputs: keys}
	for _, key := range keys {
		unit, column := bucketOf(key.expression)
		if t := c.types[column].Builtin; bucketWidths[unit] == "" || t != "timestamp" && t != "timestamptz" {
			continue
		}
		b := bucket{column: all.add(columnRef(column)), width: bucketWidths[unit], margin: "0"}
		if !slices.Contains([]string{"second", "minute", "hour"}, unit) {
			b.margin = "3 hours" // a change of clocks can repeat midnight
		}
		c.buckets[key.name] = b
	}
	return all.outputs
}

func bucketOf(expression *pg.Node) (unit, column string) {
	if cast := expression.GetTypeCast(); len(cast.GetTypeName().GetNames()) == 1 && cast.TypeName.Names[0].GetString_().GetSval() == "date" {
		return "day", columnName(cast.Arg)
	}
	if call := expression.GetFuncCall(); len(call.GetFuncname()) == 1 && functionName(call) == "date_trunc" && len(call.Args) == 2 {
		return strings.ToLower(call.Args[0].GetTypeCast().GetArg().GetAConst().GetSval().GetSval()), columnName(call.Args[1])
	}
	return "", ""
}

// covers returns a condition that holds for every row i in the bucket of key k.
func (b bucket) covers(key, timeType string) string {
	return fmt.Sprintf("i.%[1]s >= k.%[2]s::%[3]s - interval '%[5]s' AND i.%[1]s <= k.%[2]s::%[3]s + interval '%[4]s' + interval '%[5]s'",
		b.column, key, timeType, b.width, b.margin)
}
