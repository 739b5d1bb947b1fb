package integration

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

func TestAReadOfOneKeyIsExactHoweverTheKeyIsSpelled(t *testing.T) {
	t.Parallel()
	eachCapture(t, func(t *testing.T, db *database) {
		const id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
		db.exec("CREATE TABLE hits (n int, name varchar(9), id uuid, amount int)")
		queries := []string{
			"SELECT n, name, id, max(amount) FROM hits GROUP BY 1, 2, 3", "SELECT amount AS n, name, id, n AS other FROM hits WHERE n > 0",
			"SELECT n, name, id, sum(amount) OVER () FROM hits", "SELECT n, name, id, count(*) FROM hits GROUP BY ROLLUP (1, 2, 3)",
			"SELECT n, name, id, amount FROM hits ORDER BY amount LIMIT 1",
		}
		for i, query := range queries {
			db.stream(fmt.Sprint("read", i), query)
		}
		for _, change := range []string{
			"INSERT INTO hits VALUES (7, 'it''s ', '" + id + "', 7), (-8, 'b', NULL, 9)", "UPDATE hits SET amount = 1 WHERE n = -8",
			"UPDATE hits SET n = 7, name = 'it''s' WHERE n = -8", "DELETE FROM hits WHERE amount = 7",
		} {
			db.exec(change)
			for i, query := range queries {
				for _, condition := range []string{
					"n = 7", "-8 = n", "n = ' 07'", "n = 7 OR n = -8", "t.name = 'it''s ' AND n > 0", "name = 'it''s'", "id = '" + id + "'", "id = 'A0EEBC999C0B4EF8BB6D6BB9BD380A11'",
				} {
					require.Equal(t, db.rows("SELECT * FROM ("+query+") t WHERE "+condition), db.rows(fmt.Sprintf("SELECT * FROM read%d t WHERE %s", i, condition)), "%s: %s", query, condition)
				}
				for condition, parameter := range map[string]struct {
					value string
					oid   uint32
				}{"n = $1": {"7", 0}, "$1 = n": {"7.0", 1700}, "name = $1": {"it's  ", 1042}} {
					read := func(from string) []string {
						result := db.conn.PgConn().ExecParams(context.Background(), "SELECT * FROM "+from+" t WHERE "+condition, [][]byte{[]byte(parameter.value)}, []uint32{parameter.oid}, nil, nil).Read()
						require.NoError(t, result.Err)
						return lines(result.Rows)
					}
					require.Equal(t, read("("+query+")"), read(fmt.Sprint("read", i)), "%s: %s", query, condition)
				}
				db.exec(fmt.Sprint("REFRESH STREAM TABLE read", i))
			}
		}
		described, err := db.conn.Prepare(context.Background(), "", "SELECT * FROM read0 WHERE name = $1 AND n = $2")
		require.NoError(t, err)
		require.Equal(t, []uint32{25, 23}, described.ParamOIDs)

		db.exec("INSERT INTO hits VALUES (1, 'a', NULL, 1), (2, 'a', NULL, 2); GRANT SELECT ON read0, read1 TO guest")
		guest := db.proxied(t, "guest")
		guest.expect("SELECT count(*) FROM freshet.pending(NULL::read0, '{n,1}')", "1")
		guest.expect("SELECT count(*) FROM freshet.pending(NULL::read1, '{n,1}')", "2") // it could probe for rows that the filter hides
	})
}

func TestReadsOfOneKeyAreExactUnderWriters(t *testing.T) {
	eachCapture(t, func(t *testing.T, db *database) {
		shop := newShop(db, 2000)
		db.exec("CREATE STREAM TABLE spend" + differential + spendQuery)
		db.exec("CREATE FUNCTION spent(int) RETURNS numeric STABLE LANGUAGE sql RETURN (SELECT sum(amount) FROM orders WHERE customer = $1)")
		stop := shop.start(load{writers: 6, perSecond: 600, mixed: true})
		for n := range 1500 {
			customer := 1 + n%shop.customers
			rows, _ := db.conn.Query(context.Background(), "SELECT sum = spent($2) FROM spend WHERE customer = $1", customer, customer)
			right, err := pgx.CollectExactlyOneRow(rows, pgx.RowTo[bool])
			require.NoError(t, err)
			require.True(t, right)
		}
		stop()
	})
}
