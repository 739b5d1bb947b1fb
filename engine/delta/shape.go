package delta

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v6"
	"google.golang.org/protobuf/proto"
)

// Shape is what policies and alerts need to know of a query's result.
type Shape struct {
	// Keys names the columns that identify a row. It is nil unless the query is grouped and returns all its keys.
	Keys []string
	// Bucket is the first of them that holds a time, and BucketWidth an interval if it is known.
	Bucket, BucketWidth string
	// Ranged is set if a range of some source's buckets can be recomputed by itself.
	Ranged bool
	// Slicing is nil if every read needs every change.
	Slicing *Slicing
}

func (c *compiler) readShape() {
	query := parseSelect(c.query.SQL)
	if query.Larg != nil || !c.isGrouped(query) {
		return
	}
	shape, targets := Shape{Keys: []string{}}, targetsOf(query)
	for _, key := range query.GroupClause {
		i := slices.IndexFunc(targets, func(target *pg.Node) bool { return proto.Equal(key, target) })
		if i < 0 {
			return
		}
		column := c.query.Columns[i]
		if shape.Keys = append(shape.Keys, column.Name); shape.Bucket == "" && isTime(column) {
			shape.Bucket, shape.BucketWidth = column.Name, c.bucketOf(key).width
		}
	}
	c.shape = shape
}

// thawed returns the condition that a result row is in no frozen bucket, or "". columns name the result's.
func (c *compiler) thawed(columns []string) string {
	i := slices.IndexFunc(c.query.Columns, func(column Column) bool { return column.Name == c.shape.Bucket })
	if !c.query.Freezes || i < 0 {
		return ""
	}
	return fmt.Sprintf("(%s < (SELECT freshet_internal.frozen_before(%d))) IS NOT TRUE", columns[i], c.query.ID)
}
