package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"

	"freshet/cluster"
	"freshet/cmd/freshet/web"
	"freshet/engine"
	"freshet/engine/capture"
	"freshet/engine/status"
	"freshet/proxy"
)

// balancerNotice is how long a node of a cluster still accepts clients after /readyz has begun to fail.
const balancerNotice = time.Second

// nodeFlags are common to serve and dev.
type nodeFlags struct {
	Listen     string       `default:"127.0.0.1:6432" help:"Address for Postgres clients."`
	HTTP       string       `default:"127.0.0.1:6480" help:"Address for the status page, /metrics, /healthz and /readyz. It asks for no login."`
	Capture    capture.Mode `default:"auto" enum:"auto,wal,trigger" help:"How changes are captured: ${enum}. auto takes WAL wherever it can serve."`
	MaxBacklog uint32       `default:"10000000" help:"Pending changes past which a table that is not being refreshed gives them up, and recomputes later."`

	PublicationLagWarn byteSize `default:"64MB" help:"Warn when a subscriber of a publication is further behind than this."`

	MaxConnections uint16        `default:"10000" help:"Clients past this number are refused."`
	LoginTimeout   time.Duration `default:"1m" help:"How long a client may take to log in."`
}

type serveCommand struct {
	upstreamFlag
	nodeFlags
	DataDir      string        `default:"${state}/freshet" type:"path" help:"Folder for the Raft log. Losing it loses no user data."`
	DrainTimeout time.Duration `default:"25s" help:"How long open transactions may go on after SIGTERM."`

	TLSCert string `name:"tls-cert" type:"path" placeholder:"FILE" and:"tls" help:"Certificate for clients, in PEM. Remote clients must then use TLS."`
	TLSKey  string `name:"tls-key" type:"path" placeholder:"FILE" and:"tls" help:"Its key. Both files are read again when they change."`
	Pooler  string `placeholder:"URL" help:"Send clients' sessions to this pooler in front of the upstream server. Only its host and TLS settings count."`

	NodeID        string   `group:"Cluster" placeholder:"NAME" help:"This node's name."`
	Peers         []string `group:"Cluster" placeholder:"ID=HOST:PORT" help:"Every founding node, this one included."`
	Join          string   `group:"Cluster" placeholder:"HOST:PORT" help:"Join the running cluster of the node at this address."`
	RaftListen    string   `group:"Cluster" placeholder:"HOST:PORT" help:"Address for other nodes. By default this node's entry in --peers."`
	RaftAdvertise string   `group:"Cluster" placeholder:"HOST:PORT" help:"Address at which other nodes reach --raft-listen, if it differs."`
	ClusterSecret string   `group:"Cluster" placeholder:"TEXT" help:"At least 16 characters, the same on every node. Authenticates and encrypts their traffic."`
}

// byteSize is a flag such as 64MB.
type byteSize uint64

func (b *byteSize) UnmarshalText(text []byte) error {
	size, err := humanize.ParseBytes(string(text))
	*b = byteSize(size)
	return err
}

func (serveCommand) Help() string {
	return `Examples:

    freshet serve --upstream postgres://service@db.example/shop
    freshet serve --upstream ... --node-id a --peers a=10.0.0.1:6433,b=10.0.0.2:6433,c=10.0.0.3:6433 --cluster-secret ...`
}

func (c *serveCommand) Run(ctx context.Context, log *slog.Logger) error {
	return c.serve(ctx, log, func(_ context.Context, address net.Addr) error {
		log.Info("listening", "address", address)
		return nil
	})
}

func (c *serveCommand) newRelay(log *slog.Logger) (relay *proxy.Server, err error) {
	relay = &proxy.Server{Log: log, MaxConnections: int(c.MaxConnections), LoginTimeout: c.LoginTimeout}
	if c.TLSCert != "" {
		if relay.TLS, err = proxy.LoadTLS(c.TLSCert, c.TLSKey, log); err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
	}
	if c.Pooler != "" {
		pooler, err := pgconn.ParseConfig(c.Pooler)
		if err != nil {
			return nil, fmt.Errorf("--pooler: %w", err)
		}
		relay.Upstream = func() (*pgconn.Config, error) { return pooler, nil }
	}
	return relay, nil
}

// serve runs a node until ctx is done and its clients have left, and calls started beside it.
func (c *serveCommand) serve(ctx context.Context, log *slog.Logger, started func(context.Context, net.Addr) error) error {
	upstream, err := c.config()
	if err != nil {
		return err
	}
	relay, err := c.newRelay(log)
	if err != nil {
		return err
	}
	clients, err := net.Listen("tcp", c.Listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	probes, err := net.Listen("tcp", c.HTTP)
	if err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	membership := cluster.Config{
		DataDir: c.DataDir, ID: c.NodeID, Listen: c.RaftListen, Advertise: c.RaftAdvertise, Peers: c.Peers, Join: c.Join, Secret: c.ClusterSecret,
	}
	node, err := cluster.Open(membership, log)
	if err != nil {
		return err
	}
	metrics := web.NewMetrics(relay.Connections)
	maintainer, err := engine.New(ctx, engine.Config{
		Upstream: upstream, Capture: c.Capture, MaxBacklog: int64(c.MaxBacklog),
		SubscriberLagLimit: int64(c.PublicationLagWarn), FenceWaited: metrics.FenceWaited,
		TellLeader: func(database string, table uint32) { node.Tell(cluster.Hint{Database: database, Table: table}) },
	}, log)
	if err != nil {
		return err
	}
	relay.Open = func(ctx context.Context, name string) proxy.Database {
		return database{maintainer.Open(ctx, name), name, metrics}
	}
	if relay.Upstream == nil {
		relay.Upstream = maintainer.Primary
	}
	ready := func() error {
		if ctx.Err() != nil {
			return errors.New("shutting down")
		}
		return maintainer.Ready(membership.Alone())
	}

	site := &web.Server{Ready: ready, Metrics: metrics, Report: func(ctx context.Context, refreshes int) status.Report {
		report := maintainer.Report(ctx, refreshes)
		report.Version = version()
		return report
	}}

	running, halt := context.WithCancel(context.WithoutCancel(ctx))
	defer halt()
	group, running := errgroup.WithContext(running)
	defer context.AfterFunc(ctx, func() {
		node.Resign()
		time.AfterFunc(c.DrainTimeout, halt)
		if !membership.Alone() {
			time.Sleep(balancerNotice)
		}
		_ = clients.Close()
	})()
	group.Go(func() error { return node.Run(running, work{maintainer}) })
	group.Go(func() error { maintainer.Run(running); return nil })
	group.Go(func() error { defer halt(); return relay.Serve(running, clients) })
	group.Go(func() error { return site.Serve(running, probes) })
	group.Go(func() error { return started(running, clients.Addr()) })
	return group.Wait()
}
