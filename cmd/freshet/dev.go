package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"

	"github.com/jackc/pgx/v5"

	"freshet/cmd/freshet/localpg"
)

//go:embed shop.sql
var shopSQL string

type devCommand struct {
	nodeFlags
	PgBin string `placeholder:"DIR" help:"Folder with initdb and postgres. The newest installed server by default."`
}

func (c *devCommand) Run(ctx context.Context, log *slog.Logger) (err error) {
	server, err := localpg.Start(ctx, c.PgBin, "wal_level=logical")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Remove()) }()

	node := serveCommand{upstreamFlag: upstreamFlag{server.URL(server.Address, "postgres")}, nodeFlags: c.nodeFlags, DataDir: filepath.Join(server.Dir, "node")}
	return node.serve(ctx, log, func(ctx context.Context, address net.Addr) error {
		url := server.URL(address.String(), "postgres")
		conn, err := pgx.Connect(ctx, url)
		if err != nil {
			return err
		}
		if _, err := conn.Exec(ctx, shopSQL); err != nil {
			return fmt.Errorf("load the sample shop: %w", err)
		}
		fmt.Printf("Freshet is running with a sample shop. Ctrl-C stops it and deletes its data.\n\n    psql '%s'\n\n"+
			"Then try: SHOW STREAM TABLES; and http://%s for the status page.\n", url, c.HTTP)
		return conn.Close(ctx)
	})
}
