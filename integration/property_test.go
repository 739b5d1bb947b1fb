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
		direct := db.direct(t, "app")
		rapid.Check(t, func(t *rapid.T) {
			db.t, direct.t = t, t
			g := &generator{t: t}
			logged := func(sql string) string {
				t.Log(sql + ";")
				return sql
			}
			db.exec("DROP SCHEMA IF EXISTS round CASCADE; CREATE SCHEMA round; SET search_path = round; SET jit = off")
			direct.exec("SET search_path = round; SET jit = off")
			db.exec(logged(g.schema()))
			query := g.query(g.roll(3), nil, nil)
			if err := direct.try(query.sql); err != nil && strings.Contains(err.Error(), "FULL JOIN is only supported") {
				t.Log("Postgres itself cannot run this query")
				return
			}
			db.stream("result", logged(query.sql))
			// Which of two equal numerics stands for a group is up to the plan.
			evened := "SELECT " + joinEach(query.fields, func(f field) string {
				if f.kind == decimal {
					return "trim_scale(" + f.name + ")"
				}
				return f.name
			}) + " FROM "
			check := func(c *client) {
				require.Equal(t, direct.rows(evened+"("+query.sql+") q"), c.rows(evened+"result"))
			}
			check(direct)
			for range 6 {
				db.exec(logged(g.changes()))
				check(db.client)
				if g.oneIn(2) {
					db.exec(logged("REFRESH STREAM TABLE result"))
					check(direct)
				}
			}
			db.expect("SELECT DISTINCT action FROM freshet.refresh_history WHERE action = 'full'")
		})
	})
}
