package integration

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// TestRandomQueries holds real-time reads and stored rows against the query, for random tables, queries and
// changes. It runs from a fixed seed unless -rapid.seed gives another; -rapid.checks sets the number of rounds.
func TestRandomQueries(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "60"} {
		if !strings.Contains(strings.Join(os.Args, " "), name) {
			require.NoError(t, flag.Set(name, value))
		}
	}
	t.Log("seed", flag.Lookup("rapid.seed").Value)
	eachCapture(t, func(t *testing.T, db *database) {
		db.exec("SET jit = off; SET search_path = stacked, plain")
		rapid.Check(t, func(t *rapid.T) { checkRandomQuery(t, db) })
	})
}

// checkRandomQuery runs one round. The source v is a view in the schema plain, which the oracle reads, and
// sometimes a stream table in the schema stacked.
func checkRandomQuery(t *rapid.T, db *database) {
	db.t = t
	g := &generator{t: t}
	g.clocked = g.oneIn(6)
	logged := func(sql string) string {
		t.Log(sql + ";")
		return sql
	}
	db.exec("ROLLBACK; DROP SCHEMA IF EXISTS plain, stacked CASCADE; CREATE SCHEMA plain; CREATE SCHEMA stacked")
	tables, view := g.schema()
	db.exec("SET LOCAL search_path = plain; " + logged(tables+";\nCREATE VIEW v AS "+view))
	query := g.query(g.roll(3), nil, nil)
	if err := db.try(query.sql + "; TABLE v"); err != nil && strings.Contains(err.Error(), "FULL JOIN is only supported") {
		t.Log("Postgres itself cannot run this query")
		return
	}
	if g.oneIn(4) {
		db.stream("v", logged(view))
	}
	db.stream("result", logged(query.sql))

	// Which of two equal numerics stands for a group is up to the plan.
	evened := "SELECT " + joinEach(query.fields, func(f field) string {
		if f.kind == decimal {
			return "trim_scale(" + f.name + ")"
		}
		return f.name
	}) + " FROM "
	// One transaction gives both sides the same time.
	check := func(prepare string) {
		got := db.rows(logged("BEGIN; " + prepare + evened + "result"))
		require.Equal(t, db.rows("SET LOCAL search_path = plain; "+evened+"("+query.sql+") q"), got)
		db.exec("COMMIT")
	}
	const stored = "; SET LOCAL freshet.max_staleness = 'infinity'; "
	check("")
	for range 6 {
		db.exec(logged(g.changes()))
		check("")
		if g.oneIn(2) {
			check("REFRESH STREAM TABLE result" + stored)
		}
	}
	db.expect("SELECT reason FROM freshet.refresh_history WHERE action = 'full'")

	// Each way to recompute must arrive at the same rows.
	switch g.roll(4) {
	case 0:
		db.exec(logged(g.changes()))
		check("REFRESH STREAM TABLE result FULL" + stored)
	case 1:
		db.exec(logged(g.changes()))
		check("ALTER STREAM TABLE result SET (refresh_mode = 'full', materialized_only = true); REFRESH STREAM TABLE result" + stored)
	case 2:
		check(g.changes() + "; REFRESH STREAM TABLE result" + stored)
	}
}
