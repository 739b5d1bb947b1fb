// Freshet is a PostgreSQL proxy that adds stream tables: query results that are kept up to date and read exactly.
package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
)

type commandLine struct {
	Serve serveCommand `cmd:"" help:"Run a node in front of a Postgres server."`
	Dev   devCommand   `cmd:"" help:"Run a node with a private Postgres and a sample shop."`

	RemoveNode removeNodeCommand `cmd:"" help:"Take a node out of a running cluster."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	command := kong.Parse(&commandLine{},
		kong.Name("freshet"), kong.Description("Stream tables for PostgreSQL: always current, read in about a millisecond."),
		kong.DefaultEnvars("FRESHET"), kong.Vars{"state": stateDir()},
		kong.BindTo(ctx, (*context.Context)(nil)), kong.Bind(slog.New(slog.NewTextHandler(os.Stderr, nil))))
	command.FatalIfErrorf(command.Run())
}

func stateDir() string {
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" {
		return dir
	}
	return "~/.local/state"
}
