package integration

import (
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

const publish = "SELECT freshet.stream_table_to_publication('public.totals')"

func TestAPublicationIsBoundToItsStreamTable(t *testing.T) {
	t.Parallel()
	db := newSales(t, walSite(t))
	admin, guest := db.proxied(t, "postgres"), db.proxied(t, "guest")
	guest.fails(publish, "42501")
	db.exec("GRANT CREATE ON SCHEMA public TO guest")
	guest.stream("mine", "SELECT 1 AS one")
	require.Contains(t, guest.fails("SELECT freshet.stream_table_to_publication('mine')", "42501").Message, "for database")
	db.exec("BEGIN; " + publish + "; ROLLBACK")
	db.expect("SELECT downstream_publication_name FROM freshet.stream_tables", "NULL")
	db.expect(publish, "pgt_pub_totals")
	db.fails(publish, "42710")
	db.expect("SELECT pubname, pubowner::regrole, pubviaroot FROM pg_publication JOIN freshet.stream_tables ON pubname = downstream_publication_name", "pgt_pub_totals|app|t")

	for _, change := range []string{"RENAME TO other", "OWNER TO guest", "ADD TABLE mine", "SET TABLE mine"} {
		admin.exec("ALTER PUBLICATION pgt_pub_totals " + change)
		db.fails("SELECT freshet.drop_stream_table_publication('totals')", "55000")
		db.expect("SELECT check_name FROM freshet.health WHERE severity <> 'ok'", "publications")
		remedy := regexp.MustCompile(`^Run (.*), or drop`).FindStringSubmatch(db.fails("DROP STREAM TABLE totals", "55000").Hint)
		admin.exec(remedy[1])
	}
	db.exec("DROP PUBLICATION pgt_pub_totals; CREATE PUBLICATION pgt_pub_totals FOR TABLE totals")
	require.Contains(t, db.fails("DROP STREAM TABLE totals", "55000").Message, "replaced")
	db.exec("DROP PUBLICATION pgt_pub_totals")

	for _, drop := range []string{"SELECT freshet.drop_stream_table_publication('totals')", "DROP STREAM TABLE totals", "DROP TABLE totals CASCADE"} {
		db.exec("CREATE STREAM TABLE IF NOT EXISTS totals AS " + salesQuery)
		db.exec(publish)
		db.exec(drop)
		db.expect("SELECT pubname FROM pg_publication WHERE pubname <> 'freshet'")
	}
}

func TestRecvlogicalGetsOnlyTheRowsThatChanged(t *testing.T) {
	t.Parallel()
	site := bareSite(t, "wal_level=logical", "fsync=off")
	require.NoError(t, site.addNode("--publication-lag-warn", "1MB"))
	db := site.newDatabase(t)
	db.exec(salesTable)
	db.stream("totals", salesQuery)
	db.exec(publish)
	admin := db.direct(t, "postgres")
	admin.exec("SELECT pg_create_logical_replication_slot(name, 'pgoutput') FROM unnest('{direct,proxied,counted}'::text[]) name")
	db.exec("INSERT INTO sales VALUES ('a', 10), ('c', 7)")
	db.exec("REFRESH STREAM TABLE totals")
	db.exec("INSERT INTO sales VALUES ('c', 70)")
	db.exec("REFRESH STREAM TABLE totals FULL")

	db.exec("CREATE TABLE ballast AS SELECT generate_series(1, 50000)")
	db.await("SELECT count(*) FROM freshet.health WHERE check_name = 'subscribers' AND severity = 'warning'", "3")
	site.awaitLog(t, "slot=proxied")
	require.Regexp(t, `freshet_subscriber_lag_bytes\{database="test\d+",slot="direct"\} \d`, site.get(t, "/metrics"))

	admin.expect(`SELECT string_agg(chr(get_byte(data, 0)), '') FROM pg_logical_slot_get_binary_changes('counted', NULL, NULL,
		'proto_version', '1', 'publication_names', 'pgt_pub_totals') WHERE get_byte(data, 0) <> ascii('R')`, "BDIICBDIC")
	end := admin.value("SELECT pg_current_wal_flush_lsn()")
	for slot, address := range map[string]string{"direct": site.server.Address, "proxied": site.listen} {
		stream := output(t, db.command(address, "postgres", site.server.Program("pg_recvlogical"), "-d", db.name, "--slot", slot, "--start", "--endpos", end,
			"-o", "proto_version=1", "-o", "publication_names=pgt_pub_totals", "-f", "-"))
		var rows []string
		for _, row := range regexp.MustCompile(`([ON])\x00\x02t\x00{3}\x01(\w)t\x00{3}.(\d+)`).FindAllStringSubmatch(stream, -1) {
			rows = append(rows, strings.Join(row[1:], " "))
		}
		require.ElementsMatch(t, []string{"O a 3", "N a 13", "N c 7", "O c 7", "N c 77"}, rows, slot)
	}
}

func TestSubscribersAdvanceOnTheirOwnAcrossLeaders(t *testing.T) {
	t.Parallel()
	f := newFleet(t, false, "fsync=off")
	shop := newShop(f.database, 2000)
	f.via(f.members[0]).exec("CREATE STREAM TABLE totals" + differential + totalsQuery + "; " + publish)
	stop := shop.start(load{writers: 2, perSecond: 200, mixed: true})
	second := bareSite(t, "fsync=off", "wal_retrieve_retry_interval=100ms")
	subscribers := map[string]*client{}
	for name, address := range map[string]string{"direct": f.site.server.Address, "proxied": f.leader().listen} {
		connect(t, second.server.URL(second.server.Address, "postgres")).exec("CREATE DATABASE " + name)
		subscribers[name] = connect(t, second.server.URL(second.server.Address, name))
		subscribers[name].exec("CREATE TABLE totals (region text PRIMARY KEY, count bigint, sum numeric)")
		subscribers[name].exec(fmt.Sprintf("CREATE SUBSCRIPTION %s CONNECTION '%s' PUBLICATION pgt_pub_totals", name, f.site.server.URL(address, f.name)))
		subscribers[name].await("SELECT srsubstate FROM pg_subscription_rel", "r")
	}
	subscribers["direct"].exec("ALTER SUBSCRIPTION direct DISABLE")
	old := f.leader()
	require.NoError(t, old.stopNode(syscall.SIGKILL))
	require.NoError(t, old.startNode())
	f.awaitMembers(f.members...)
	stop()
	f.exec("INSERT INTO orders (customer, amount) VALUES (1, 1)")

	want := f.value(totalsQuery)
	subscribers["proxied"].await("TABLE totals", want)
	require.NotEqual(t, want, subscribers["direct"].value("TABLE totals"))
	subscribers["direct"].exec("ALTER SUBSCRIPTION direct ENABLE")
	subscribers["direct"].await("TABLE totals", want)
}
