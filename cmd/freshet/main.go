// Freshet is a PostgreSQL proxy that adds stream tables: query results that are kept up to date and read exactly.
package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/alecthomas/kong"
)

type commandLine struct {
	Serve      serveCommand      `cmd:"" help:"Run a node in front of a Postgres server."`
	Dev        devCommand        `cmd:"" help:"Run a node with a private Postgres and a sample shop."`
	Status     statusCommand     `cmd:"" help:"Show nodes, stream tables and lag."`
	Doctor     doctorCommand     `cmd:"" help:"Check a server's settings and privileges, and print the SQL that fixes them."`
	Uninstall  uninstallCommand  `cmd:"" help:"Remove Freshet from every database of a server."`
	RemoveNode removeNodeCommand `cmd:"" help:"Take a node out of a running cluster."`

	Version kong.VersionFlag `env:"-" help:"Print the version."`
}

const description = `Stream tables for PostgreSQL: always current, read in about a millisecond.

Examples:

    freshet dev
    freshet doctor --upstream postgres://service@db.example/shop
    freshet serve --upstream postgres://service@db.example/shop`

// version is the tag or commit that Go stamped into the binary.
func version() string {
	info, _ := debug.ReadBuildInfo() // every module build has it
	return info.Main.Version
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	command := kong.Parse(&commandLine{},
		kong.Name("freshet"), kong.Description(description),
		kong.DefaultEnvars("FRESHET"), kong.Vars{"state": stateDir(), "version": "freshet " + version()},
		kong.BindTo(ctx, (*context.Context)(nil)), kong.Bind(slog.New(slog.NewTextHandler(os.Stderr, nil))))
	command.FatalIfErrorf(command.Run())
}

func stateDir() string {
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" {
		return dir
	}
	return "~/.local/state"
}
