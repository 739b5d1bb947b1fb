package integration

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var queryHeading = regexp.MustCompile(`(?m)^-- (\w+)$`)

// workload is a folder of testdata with a schema, its procedures change_one and change, and named queries.
type workload struct {
	*database
	// These bypass the proxy.
	writer, service *client
	names           []string
	queries         map[string]string
	rounds          int
}

func loadWorkload(t testing.TB, db *database, folder, scale, pattern string) *workload {
	read := func(file string) string {
		text, err := os.ReadFile("testdata/" + folder + "/" + file)
		require.NoError(t, err)
		return strings.NewReplacer(":scale", scale, ":seed", "2").Replace(string(text))
	}
	w := &workload{database: db, writer: db.direct(t, "app"), service: db.direct(t, "service"), queries: map[string]string{}}
	w.writer.exec("SET maintenance_work_mem = '1GB'; " + read("schema.sql"))
	w.writer.exec("VACUUM ANALYZE")
	text := read("queries.sql")
	for i, query := range queryHeading.Split(text, -1)[1:] {
		if name := queryHeading.FindAllStringSubmatch(text, -1)[i][1]; regexp.MustCompile(pattern).MatchString(name) {
			w.names, w.queries[name] = append(w.names, name), strings.TrimSpace(query)
		}
	}
	return w
}

// change changes a percentage of the rows, or with "one" a single entity.
func (w *workload) change(percent string) {
	if w.rounds++; percent == "one" {
		w.writer.exec(fmt.Sprintf("CALL change_one(%d)", w.rounds))
	} else {
		w.writer.exec(fmt.Sprintf("CALL change(%s / 100.0, %d)", percent, w.rounds))
	}
}

func testWorkload(t *testing.T, folder, scale string, count int) {
	w := loadWorkload(t, walSite(t).newDatabase(t), folder, scale, ".")
	require.Len(t, w.names, count)
	for _, name := range w.names {
		w.stream(name, w.queries[name])
		w.expect("SELECT count(*) > 0 FROM "+name+" t WHERE NOT t IS NULL", "t")
	}
	for _, percent := range []string{"one", "1", "35"} { // the last reaches even a table of five rows
		w.change(percent)
		for _, name := range w.names {
			want := w.writer.rows(w.queries[name])
			require.Equal(t, want, w.rows("TABLE "+name), "%s, with %s pending", name, percent)
			w.exec("REFRESH STREAM TABLE " + name)
			require.Equal(t, want, w.writer.rows("TABLE "+name), "%s, refreshed after %s", name, percent)
		}
	}
	w.expect("SELECT name FROM freshet.refresh_history WHERE action = 'full'")
}

func TestTPCH(t *testing.T) { testWorkload(t, "tpch", "0.02", 22) }

func TestTransit(t *testing.T) { testWorkload(t, "transit", "0.01", 20) }
