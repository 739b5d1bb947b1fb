package rewrite

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sebdah/goldie/v2"
	"github.com/stretchr/testify/require"

	"freshet/realtime"
	"freshet/rewrite/syntax"
)

// onlyTotals is a database whose one stream table is totals (n).
type onlyTotals struct{}

func (onlyTotals) Suspects(name syntax.Token) bool {
	return name.Is("totals") || string(name.Text) == `"totals"`
}

func resolveTotals(string) (*realtime.Table, error) {
	return &realtime.Table{Qualified: "public.totals", Columns: []string{"n"}}, nil
}

// TestRewrites holds the SQL that Postgres gets against a golden file, which -update rewrites.
func TestRewrites(t *testing.T) {
	statements, err := os.ReadFile("testdata/statements.sql")
	require.NoError(t, err)
	var report strings.Builder
	for sql := range strings.Lines(string(statements)) {
		statement, err := Dialect{}.Rewrite([]byte(strings.TrimSpace(sql)), onlyTotals{}, resolveTotals)
		if err != nil {
			statement.SQL = []byte(err.Error())
		}
		fmt.Fprintf(&report, "%s    %s\n\n", sql, statement.SQL)
	}
	goldie.New(t).Assert(t, "statements", []byte(report.String()))
}

func TestSurveyFindsNamesOnlyWhereATableCanStand(t *testing.T) {
	for sql, want := range map[string]Survey{
		"INSERT INTO s.totals (a, totals) SELECT a, totals FROM t":         {},
		"SELECT insert FROM totals":                                        {Suspect: true},
		"ALTER TABLE t ADD FOREIGN KEY (a) REFERENCES u ON DELETE CASCADE": {},
		"SELECT 1; DROP TABLE t CASCADE":                                   {Disturbs: true},
		"SELECT totals FROM t":                                             {},
		"SELECT 'FROM totals', $x$ FROM totals $x$":                        {},
		"SELECT 1 /* /* FROM totals */ FROM totals */":                     {},
		`SELECT E'\' FROM totals'`:                                         {},
		`SELECT '\' FROM totals`:                                           {Suspect: true},
		"SELECT $1 -- x\rFROM a,\"totals\"":                                {Suspect: true},
		"SELECT 1; drop /**/ STREAM table t":                               {StreamDDL: true, NamesSchema: true},
		"SELECT freshet.create_stream_table('t', 'TABLE s')":               {NamesSchema: true, MayLoad: true},
	} {
		require.Equal(t, want, Dialect{}.Survey([]byte(sql), onlyTotals{}), sql)
	}
	require.Zero(t, Dialect{BackslashEscapes: true}.Survey([]byte(`SELECT '\' FROM totals'`), onlyTotals{}))
}

func TestSurveyDoesNotAllocate(t *testing.T) {
	sql := []byte(`UPDATE "accounts" SET balance = balance + $1, note = 'x' FROM public.branches b WHERE id = 7; SELECT 1`)
	require.Zero(t, testing.AllocsPerRun(10, func() { Dialect{}.Survey(sql, onlyTotals{}) }))
}

func TestSplitKeepsBodiesWhole(t *testing.T) {
	want := []string{
		"CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END AS end; SELECT 2; END",
		"BEGIN", "CREATE RULE r AS ON INSERT TO t DO (SELECT 1; SELECT ';')", "END",
	}
	sql := []byte(";" + strings.Join(want, "; ;"))
	var got []string
	for _, span := range (Dialect{}).Split(sql) {
		got = append(got, string(sql[span[0]:span[1]]))
	}
	require.Equal(t, want, got)
}
