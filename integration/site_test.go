package integration

import (
	"context"
	"errors"
	"flag"
	"fmt"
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
var patience = 60 * time.Second

var (
	binary string
	// The shared sites start on first use. Trigger capture is what a server without logical WAL gets by itself.
	walSite     = sharedSite("wal_level=logical")
	triggerSite = sharedSite("wal_level=replica")
	teardown    []func() error
)

func TestMain(m *testing.M) {
	flag.DurationVar(&patience, "patience", patience, "how long a test waits for a condition")
	dir, err := os.MkdirTemp("", "freshet-test-")
	if err == nil {
		binary = filepath.Join(dir, "freshet")
		err = build(binary, isRaceBuild())
	}
	code := 1
	if err == nil {
		code = m.Run()
		err = printScores()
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

func isRaceBuild() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func build(path string, race bool) error {
	args := []string{"build", "-o", path, fmt.Sprint("-race=", race)}
	if output, err := exec.Command("go", append(args, "freshet/cmd/freshet")...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

// site is a Postgres server with a node in front of it. The node's role is no superuser, as on a managed server.
type site struct {
	server *localpg.Server
	*node
}

func sharedSite(settings ...string) func(testing.TB) *site {
	start := sync.OnceValues(func() (*site, error) {
		s, err := startServer(append(settings, "fsync=off")...)
		if s != nil {
			teardown = append(teardown, s.stop)
		}
		if err == nil {
			err = s.addNode()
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
	s := bareSite(t, settings...)
	require.NoError(t, s.addNode())
	return s
}

// bareSite starts a site that has no node yet.
func bareSite(t testing.TB, settings ...string) *site {
	s, err := startServer(settings...)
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

func startServer(settings ...string) (*site, error) {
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
	return s, errors.Join(err, admin.Close(ctx))
}

// addNode starts the site's node. A flag given here overrides the default.
func (s *site) addNode(flags ...string) (err error) {
	s.node, err = newNode(s.server.Dir, "node", append([]string{"--upstream", s.url("service", s.server.Address, "postgres"), "--drain-timeout", "0s"}, flags...)...)
	if err != nil {
		return err
	}
	return s.startNode()
}

func (s *site) url(role, address, database string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s", role, s.server.Password, address, database)
}

func (s *site) stop() error {
	if s.node == nil {
		return s.server.Remove()
	}
	return errors.Join(s.stopNode(syscall.SIGTERM), s.server.Remove())
}
