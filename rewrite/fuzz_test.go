package rewrite

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	pg "github.com/pganalyze/pg_query_go/v6"
	"github.com/stretchr/testify/require"

	"freshet/rewrite/syntax"
)

func addStatements(f *testing.F) {
	statements, err := os.ReadFile("testdata/statements.sql")
	require.NoError(f, err)
	for i, sql := range append(slices.Collect(strings.Lines(string(statements))),
		"INSERT INTO s.totals (a, totals) SELECT E'it\\'s FROM totals', 'a''b', $x$ $y$ FROM totals $x$ /* /* */ FROM totals */ -- FROM totals\n FROM t",
		`SELECT a, b, c, d, e, f FROM t1 a, t2 b, t3 c, t4 d, "tot""als", (totals JOIN x ON true)`,
		"SELECT 1, 2, 3, 4, 5; CREATE OR REPLACE STREAM TABLE t AS SELECT 1", "SELECT E'\x95\\', 1 FROM totals",
		`TABLE "totals`, `TABLE U&"t`,
	) {
		f.Add([]byte(sql), uint8(i), uint8(0))
	}
	const eucJP = 6
	f.Add([]byte("SELECT FROM a\xe5\", totals"), uint8(0), uint8(eucJP))
}

func dialectOf(choice uint8) Dialect {
	names := []string{"UTF8", "LATIN1", "SJIS", "EUC_JP", "GB18030"}
	return Dialect{BackslashEscapes: choice%2 == 1, Encoding: syntax.EncodingNamed(names[int(choice/2)%len(names)])}
}

// FuzzRewrite holds the survey against the parser: it must not pass over a statement that reads the stream table.
func FuzzRewrite(f *testing.F) {
	addStatements(f)
	f.Fuzz(func(t *testing.T, sql []byte, position, choice uint8) {
		sql, _, _ = bytes.Cut(sql, []byte{0})
		dialect := dialectOf(choice)
		for _, span := range dialect.Split(sql) {
			text := sql[span[0]:span[1]]
			statement, err := dialect.Rewrite(text, onlyTotals{}, resolveTotals)
			if err != nil {
				require.ErrorAs(t, err, new(*pgconn.PgError))
				continue
			}
			statement.Explain(&pgconn.PgError{Position: int32(position)})
			if len(statement.Reads) == 0 {
				continue
			}
			require.True(t, dialect.Survey(text, onlyTotals{}).Suspect)
			if dialect == (Dialect{}) {
				_, err := pg.Parse(string(statement.SQL))
				require.NoError(t, err, "%s", statement.SQL)
			}
		}
	})
}

// FuzzLookout holds a survey in pieces against one of the whole text.
func FuzzLookout(f *testing.F) {
	addStatements(f)
	f.Fuzz(func(t *testing.T, sql []byte, size, choice uint8) {
		dialect := dialectOf(choice)
		lookout := Lookout{Dialect: dialect, Names: onlyTotals{}}
		sql, found := append(sql, '\n'), false
		for piece := range slices.Chunk(sql, 1+int(size)%20) {
			found = lookout.Next(piece) || found
		}
		if dialect.Survey(sql, onlyTotals{}).NeedsRewrite() {
			require.True(t, found)
		}
	})
}

func TestALookoutSeesNothingInsideQuotesAndComments(t *testing.T) {
	filler := strings.Repeat("FROM totals, ", 50)
	sql := []byte("INSERT INTO s.totals (a, totals) VALUES (E'\\'" + filler + "', '''" + filler + "', $x$ $y$" + filler + "$x$) /* /* */" +
		filler + "*/ --" + filler + "\n; SELECT a, totals FROM totals_2, \"totals \"")
	for size := 1; size < 40; size++ {
		lookout := Lookout{Names: onlyTotals{}}
		for piece := range slices.Chunk(sql, size) {
			require.False(t, lookout.Next(piece), size)
			require.Less(t, len(lookout.carried), 200)
		}
		require.True(t, lookout.Next([]byte(", totals\n")))
	}
}
