package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	eventTables = `CREATE TABLE events (id bigint GENERATED ALWAYS AS IDENTITY, at timestamptz DEFAULT now(), amount int DEFAULT 1);
		CREATE TABLE handled (id bigint, who text DEFAULT current_user)`
	copyByID = "$$INSERT INTO handled SELECT id FROM events WHERE id BETWEEN $1 AND $2 AND 1 / amount > 0$$"
)

func TestASequencePipelineWaitsForEarlierWritersOnly(t *testing.T) {
	t.Parallel()
	db := triggerSite(t).newDatabase(t)
	db.exec(eventTables + "; INSERT INTO events DEFAULT VALUES")
	db.exec("SELECT freshet.create_sequence_pipeline('copy', 'events', " + copyByID + ", schedule => '50ms')")
	db.expect("TABLE handled", "1|app")

	const state = "SELECT position, consecutive_errors > 0, last_error FROM freshet.pipelines"
	slow, later := db.direct(t, "app"), db.direct(t, "app")
	slow.exec("BEGIN; SELECT nextval('events_id_seq')")
	db.direct(t, "service").await("SELECT goal_value FROM freshet_private.pipelines", "2")
	db.exec("INSERT INTO events DEFAULT VALUES")
	later.exec("BEGIN; INSERT INTO events DEFAULT VALUES")
	slow.exec("INSERT INTO events (id) OVERRIDING SYSTEM VALUE VALUES (2); COMMIT")
	db.await(state, "2|f|NULL")
	later.exec("COMMIT")
	db.await("TABLE handled", "1|app\n2|app\n3|app\n4|app")

	db.exec("INSERT INTO events (amount) VALUES (1), (0)")
	db.await(state, "4|t|division by zero")
	db.expect("SELECT count(*) FROM handled", "4")
	db.expect("SELECT severity FROM freshet.health WHERE check_name = 'pipelines'", "error")
	db.exec("UPDATE events SET amount = 1")
	db.await(state, "6|f|NULL")

	ran := db.value("SELECT last_run FROM freshet.pipelines")
	db.exec("CALL freshet.execute_pipeline('copy')")
	db.expect("SELECT last_run FROM freshet.pipelines", ran)
	db.exec("BEGIN; SELECT freshet.reset_pipeline('copy', false); TRUNCATE handled; CALL freshet.execute_pipeline('copy'); COMMIT")
	db.expect("SELECT count(*) FROM handled", "6")

	guest := db.proxied(t, "guest")
	guest.expect("TABLE freshet.pipelines")
	for _, call := range []string{
		"CALL freshet.execute_pipeline('copy')", "SELECT freshet.reset_pipeline('copy')", "SELECT freshet.drop_pipeline('copy')",
		"SELECT freshet.create_sequence_pipeline('spy', 'events', 'SELECT')",
	} {
		guest.fails(call, "42501")
	}
	db.exec("SELECT freshet.drop_pipeline('copy')")
	db.expect(`SELECT proname FROM pg_proc WHERE proname ~ '^p\d+_run'`)
}

func TestAWrongPipelineIsRefused(t *testing.T) {
	t.Parallel()
	db := triggerSite(t).newDatabase(t)
	db.exec(eventTables + "; CREATE SEQUENCE cached CACHE 20; CREATE SEQUENCE falling INCREMENT -1; CREATE PROCEDURE take(bigint, bigint) LANGUAGE sql AS 'SELECT'")
	for call, code := range map[string]string{
		"sequence_pipeline('p', 'events', 'SELEC 1')": "42601", "sequence_pipeline('p', 'events', 'TABLE absent')": "42P01",
		"sequence_pipeline('p', 'events', 'SELECT $3')": "42P02", "sequence_pipeline('p', 'events', 'SELECT 1; DROP TABLE handled')": "42P11",
		"sequence_pipeline('p', 'events', 'CALL take($1)')": "42883", "sequence_pipeline('p', 'events', 'TABLE pg_authid')": "42501",
		"sequence_pipeline('p', 'cached', 'SELECT')": "0A000", "sequence_pipeline('p', 'falling', 'SELECT')": "0A000",
		"sequence_pipeline('p', 'handled', 'SELECT')": "42809", "sequence_pipeline('p', 'events', 'SELECT', 'often')": "22023",
		"time_interval_pipeline('p', '1 day', 'SELECT $1 + 1')": "42883", "time_interval_pipeline('p', '0', 'SELECT')": "22023",
		"time_interval_pipeline('p', '1 day', 'SELECT', batched => false)": "22023", "file_list_pipeline('p', '*', 'SELECT', 'absent', execute_immediately => false)": "42883",
	} {
		db.fails("SELECT freshet.create_"+call, code)
	}
	db.expect("TABLE freshet.pipelines")
	db.exec("SELECT freshet.create_sequence_pipeline('p', 'events', 'CALL take($1, $2);', NULL)")
	db.fails("SELECT freshet.create_sequence_pipeline('p', 'events', 'SELECT')", "42710")
	db.fails("CALL freshet.execute_pipeline('q')", "42704")
	db.fails("BEGIN ISOLATION LEVEL REPEATABLE READ; CALL freshet.execute_pipeline('p')", "0A000")
	db.exec("ALTER TABLE events ALTER id SET CACHE 5")
	db.fails("CALL freshet.execute_pipeline('p')", "0A000")
}

func TestTimeIntervalsFollowTheCreatorsCalendar(t *testing.T) {
	t.Parallel()
	db := triggerSite(t).newDatabase(t)
	db.exec("SET timezone = 'Europe/Berlin'; SET datestyle = 'SQL, DMY'; CREATE TABLE calls (name text, first timestamptz, last timestamptz)")
	create := func(name, arguments string) {
		db.exec(fmt.Sprintf("SELECT freshet.create_time_interval_pipeline('%[1]s', command => $$INSERT INTO calls VALUES ('%[1]s', $1, $2)$$, schedule => NULL, %s)", name, arguments))
	}
	create("days", "time_interval => '1 day', batched => false, start_time => '2026-03-28', min_delay => now() - '2026-03-30 12:00'")
	db.expect("SELECT to_char(first, 'DD HH24'), extract(epoch FROM last - first)::int / 3600 FROM calls", "28 00|24", "29 00|23")
	create("months", "time_interval => '1 month'")
	db.expect("SELECT first, last = date_trunc('month', now() - interval '30s') FROM calls WHERE name = 'months'", "-infinity|t")
	db.exec("CALL freshet.execute_pipeline('months')")
	db.expect("SELECT count(*) FROM calls", "3")
}

func TestEachFileIsHandledOnce(t *testing.T) {
	t.Parallel()
	db := triggerSite(t).newDatabase(t)
	folder := filepath.Join(db.site.server.Dir, "data", db.name)
	require.NoError(t, os.Mkdir(folder, 0o755))
	arrive := func(name, text string) {
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644))
	}
	for name, text := range map[string]string{"a_1.txt": "1", "a_'2.txt": "2", "a_3.txt": "3", "ab4.txt": "4", "a_5.tmp": "5"} {
		arrive(name, text)
	}
	db.exec("CREATE TABLE numbers (n int); CREATE TABLE batches (size int)")
	const create = "SELECT freshet.create_file_list_pipeline('%s', '%s/a_*.t?t', '%s', %s)"
	single := fmt.Sprintf(create, "single", db.name, "INSERT INTO numbers SELECT pg_read_file($1)::int", "schedule => '50ms'")
	db.fails(single, "42501")
	db.direct(t, "postgres").exec("GRANT EXECUTE ON FUNCTION pg_ls_dir(text), pg_read_file(text) TO app")
	db.exec(single)
	db.exec(fmt.Sprintf(create, "batched", db.name, "INSERT INTO batches SELECT cardinality($1)", "batched => true, max_batch_size => 2, schedule => NULL"))
	db.expect("TABLE numbers", "1", "2", "3")
	db.expect("TABLE batches", "2", "1")

	arrive("a_6.txt", "six")
	db.await("SELECT last_error ~ 'six' FROM freshet.pipelines WHERE pipeline_name = 'single'", "t")
	arrive("a_7.txt", "7")
	db.exec("SELECT freshet.skip_file('single', '" + db.name + "/a_6.txt')")
	db.await("SELECT sum(n), (SELECT count(last_error) FROM freshet.pipelines) FROM numbers", "13|0")
}

func TestPipelinesHandleEachRowOnceUnderWritersAndDyingLeaders(t *testing.T) {
	t.Parallel()
	f := newFleet(t, false, "fsync=off")
	f.exec(eventTables + `; CREATE TABLE timed (id bigint); CREATE TABLE filed (id bigint);
		CREATE FUNCTION each_event(text) RETURNS SETOF text LANGUAGE sql AS 'SELECT id::text FROM events';
		SELECT freshet.create_sequence_pipeline('by id', 'events', ` + copyByID + `, '20ms');
		SELECT freshet.create_time_interval_pipeline('by time', '100ms', 'INSERT INTO timed SELECT id FROM events WHERE at >= $1 AND at < $2',
			false, now(), 'events', '20ms', min_delay => '0');
		SELECT freshet.create_file_list_pipeline('by name', '', 'INSERT INTO filed SELECT unnest($1)::bigint', 'each_event', true, 7, '20ms')`)
	traffic := newTraffic(t)
	for range 3 {
		traffic.keep(f.site.url("app", f.site.server.Address, f.name), time.Millisecond, func(writer *client) error {
			traffic.writes.Add(1)
			return writer.try(fmt.Sprintf("BEGIN; INSERT INTO events (at) VALUES (clock_timestamp()); SELECT pg_sleep(%f); %s",
				rand.Float64()*rand.Float64()/10, []string{"COMMIT", "COMMIT", "ROLLBACK"}[rand.IntN(3)]))
		})
	}
	for range 3 {
		f.await(fmt.Sprintf("SELECT max(id) > %d FROM handled", traffic.writes.Load()+30), "t")
		f.awaitMembers(f.members...)
		old := f.leader()
		require.NoError(t, old.stopNode(syscall.SIGKILL))
		require.NoError(t, old.startNode())
	}
	require.NoError(t, traffic.stop())
	want := f.value("SELECT id FROM events")
	for _, table := range []string{"handled", "timed", "filed"} {
		f.await("SELECT id FROM "+table, want)
	}
}
