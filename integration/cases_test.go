package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var caseHeading = regexp.MustCompile(`(?m)^-- (setup|query|step rebuild|step)$`)

// TestCases runs the files in testdata/cases, whose README gives the format.
func TestCases(t *testing.T) {
	paths, err := filepath.Glob("testdata/cases/*.sql")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		t.Run(strings.TrimSuffix(filepath.Base(path), ".sql"), func(t *testing.T) {
			eachCapture(t, func(t *testing.T, db *database) { runCase(t, db, string(text)) })
		})
	}
}

func runCase(t *testing.T, db *database, text string) {
	direct := db.direct(t, "app")
	var queries []string
	bodies := caseHeading.Split(text, -1)[1:]
	rebuilt := false
	for i, heading := range caseHeading.FindAllStringSubmatch(text, -1) {
		body := strings.TrimSpace(bodies[i])
		switch heading[1] {
		case "setup":
			db.exec(body)
			direct.exec("SET timezone = '" + db.value("SHOW timezone") + "'")
		case "query":
			db.stream(fmt.Sprint("refreshed", len(queries)), body)
			db.stream(fmt.Sprint("pending", len(queries)), body)
			queries = append(queries, body)
		default:
			rebuild := heading[1] == "step rebuild"
			rebuilt = rebuilt || rebuild
			db.exec(body)
			for n, query := range queries {
				checkStep(db, direct, n, query, rebuild, rebuilt)
			}
		}
	}
	for n, query := range queries {
		db.exec(fmt.Sprint("REFRESH STREAM TABLE pending", n))
		direct.agrees(fmt.Sprint("pending", n), query)
		db.exec(fmt.Sprintf("ALTER STREAM TABLE pending%d SET (refresh_mode = 'full', materialized_only = true); REFRESH STREAM TABLE pending%[1]d", n))
		direct.agrees(fmt.Sprint("pending", n), query)
	}
}

func checkStep(db *database, direct *client, n int, query string, rebuild, rebuilt bool) {
	read := func(table string, mayFallBack bool) {
		if mayFallBack {
			db.exec("SET freshet.on_fallback = 'recompute'")
			defer db.exec("RESET freshet.on_fallback")
		}
		db.agrees(table, query)
	}
	table := fmt.Sprint("refreshed", n)
	read(table, rebuild)
	read(fmt.Sprint("pending", n), rebuilt)
	db.exec("REFRESH STREAM TABLE " + table)
	direct.agrees(table, query)
	if rebuild {
		db.await(oracle(table, "TABLE "+table), "0") // the fast path comes back
	} else {
		db.expect("SELECT action FROM freshet.refresh_history WHERE name = '"+table+"' ORDER BY started_at DESC LIMIT 1", "differential")
	}
}
