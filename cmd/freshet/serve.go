package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"freshet/cluster"
	"freshet/engine"
	"freshet/engine/capture"
	"freshet/engine/catalog"
	"freshet/proxy"
)

const httpHeaderTimeout = 10 * time.Second

// nodeFlags are common to serve and dev.
type nodeFlags struct {
	Listen  string       `default:"127.0.0.1:6432" help:"Address for Postgres clients."`
	HTTP    string       `default:"127.0.0.1:6480" help:"Address for /healthz and /readyz."`
	Capture capture.Mode `default:"auto" enum:"auto,wal,trigger" help:"How changes are captured: ${enum}. auto takes WAL wherever it can serve."`
}

type serveCommand struct {
	Upstream string `required:"" placeholder:"URL" help:"libpq URL or keyword string for the service role."`
	nodeFlags
	DataDir string `default:"${state}/freshet" type:"path" help:"Folder for the Raft log. Losing it loses no user data."`
}

func (c *serveCommand) Run(ctx context.Context, log *slog.Logger) error {
	return c.serve(ctx, log, func(_ context.Context, address net.Addr) error {
		log.Info("listening", "address", address)
		return nil
	})
}

// serve runs a node until ctx is done, and calls started beside it.
func (c *serveCommand) serve(ctx context.Context, log *slog.Logger, started func(context.Context, net.Addr) error) error {
	upstream, err := pgxpool.ParseConfig(c.Upstream)
	if err != nil {
		return fmt.Errorf("--upstream: %w", err)
	}
	clients, err := net.Listen("tcp", c.Listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	probes, err := net.Listen("tcp", c.HTTP)
	if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	maintainer, err := engine.New(ctx, upstream, c.Capture, log)
	if err != nil {
		return err
	}
	node, err := cluster.Open(c.DataDir, log)
	if err != nil {
		return err
	}
	relay := &proxy.Server{
		Upstream: &upstream.ConnConfig.Config, Log: log,
		Open: func(ctx context.Context, name string) proxy.Database { return database{maintainer.Open(ctx, name)} },
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return node.Run(ctx, func(ctx context.Context, term cluster.Term) { maintainer.Lead(ctx, catalog.Term(term)) })
	})
	group.Go(func() error { return relay.Serve(ctx, clients) })
	group.Go(func() error { return serveProbes(ctx, probes, maintainer.Ready) })
	group.Go(func() error { return started(ctx, clients.Addr()) })
	return group.Wait()
}

// database fits the engine's handle to the proxy's interface.
type database struct{ *engine.Handle }

func (d database) Names() proxy.Names { return d.Handle.Names() }

func serveProbes(ctx context.Context, listener net.Listener, ready func() error) error {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Handler: routes, ReadHeaderTimeout: httpHeaderTimeout}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
