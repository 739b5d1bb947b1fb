package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"freshet/cmd/freshet/localpg"
)

// patience bounds every wait for a condition.
const patience = 60 * time.Second

var (
	binary string
	// The shared sites start on first use. Trigger capture is what a server without logical WAL gets by itself.
	walSite     = sharedSite("wal_level=logical")
	triggerSite = sharedSite("wal_level=replica")
	teardown    []func() error
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "freshet-test-")
	if err == nil {
		binary = filepath.Join(dir, "freshet")
		err = build()
	}
	code := 1
	if err == nil {
		code = m.Run()
	}
	for _, stop := range teardown {
		err = errors.Join(err, stop())
	}
	if err = errors.Join(err, os.RemoveAll(dir)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// build gives the binary the race detector if the tests have it.
func build() error {
	args := []string{"build", "-o", binary}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if output, err := exec.Command("go", append(args, "freshet/cmd/freshet")...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

// site is a Postgres server with a node in front of it. The node's role is no superuser, as on a managed server.
type site struct {
	server         *localpg.Server
	listen, probes string
	node           *exec.Cmd
}

func sharedSite(settings ...string) func(testing.TB) *site {
	start := sync.OnceValues(func() (*site, error) {
		s, err := startSite(append(settings, "fsync=off")...)
		if s != nil {
			teardown = append(teardown, s.stop)
		}
		return s, err
	})
	return func(t testing.TB) *site {
		s, err := start()
		require.NoError(t, err)
		return s
	}
}

// ownSite starts a site for a test that stops or breaks it.
func ownSite(t testing.TB, settings ...string) *site {
	s, err := startSite(settings...)
	if s != nil {
		t.Cleanup(func() { require.NoError(t, s.stop()) })
	}
	require.NoError(t, err)
	return s
}

// eachCapture runs a test under both kinds of capture.
func eachCapture(t *testing.T, test func(t *testing.T, db *database)) {
	t.Run("wal", func(t *testing.T) { test(t, walSite(t).newDatabase(t)) })
	t.Run("trigger", func(t *testing.T) { test(t, triggerSite(t).newDatabase(t)) })
}

func startSite(settings ...string) (*site, error) {
	ctx := context.Background()
	server, err := localpg.Start(ctx, os.Getenv("FRESHET_PG_BIN"), append([]string{"max_connections=200"}, settings...)...)
	if err != nil {
		return nil, err
	}
	s := &site{server: server}
	admin, err := pgx.Connect(ctx, server.URL(server.Address, "postgres"))
	if err != nil {
		return s, err
	}
	_, err = admin.Exec(ctx, fmt.Sprintf(`
		CREATE ROLE app LOGIN PASSWORD '%[1]s'; CREATE ROLE guest LOGIN PASSWORD '%[1]s';
		CREATE ROLE service LOGIN REPLICATION PASSWORD '%[1]s' IN ROLE app, guest;
		GRANT CREATE ON DATABASE postgres TO service`, server.Password))
	var listenErr, probesErr error
	s.listen, listenErr = localpg.FreeAddress()
	s.probes, probesErr = localpg.FreeAddress()
	if err := errors.Join(err, admin.Close(ctx), listenErr, probesErr); err != nil {
		return s, err
	}
	return s, s.startNode()
}

func (s *site) url(role, address, database string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s", role, s.server.Password, address, database)
}

func (s *site) nodeLog() string { return filepath.Join(s.server.Dir, "node.log") }

func (s *site) startNode() error {
	log, err := os.OpenFile(s.nodeLog(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	s.node = exec.Command(binary, "serve", "--upstream", s.url("service", s.server.Address, "postgres"), "--listen", s.listen, "--http", s.probes,
		"--data-dir", filepath.Join(s.server.Dir, "node"))
	s.node.Stderr = log
	if err := errors.Join(s.node.Start(), log.Close()); err != nil {
		return err
	}
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if httpStatus("http://"+s.probes+"/readyz") == http.StatusOK {
			return nil
		}
	}
	return errors.New("the node did not become ready:\n" + tail(s.nodeLog()))
}

func httpStatus(url string) int {
	response, err := http.Get(url)
	if err != nil || response.Body.Close() != nil {
		return 0
	}
	return response.StatusCode
}

// stopNode returns an error unless the node exits with status 0, which a data race prevents.
func (s *site) stopNode(signal syscall.Signal) error {
	node := s.node
	if s.node = nil; node == nil {
		return nil
	}
	if err := errors.Join(node.Process.Signal(signal), node.Wait()); err != nil && signal != syscall.SIGKILL {
		return fmt.Errorf("node: %w\n%s", err, tail(s.nodeLog()))
	}
	return nil
}

func (s *site) stop() error { return errors.Join(s.stopNode(syscall.SIGTERM), s.server.Remove()) }

func tail(path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	return string(text[max(0, len(text)-4000):])
}
