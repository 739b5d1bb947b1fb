package catalog

import (
	"os"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"freshet/cmd/freshet/localpg"
)

func TestALeaderTakesTheStepsThatACatalogLacks(t *testing.T) {
	ctx := t.Context()
	server, err := localpg.Start(ctx, os.Getenv("FRESHET_PG_BIN"), "fsync=off")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Remove()) })
	config, err := pgxpool.ParseConfig(server.URL(server.Address, "postgres"))
	require.NoError(t, err)
	conn, err := pgx.ConnectConfig(ctx, config.ConnConfig)
	require.NoError(t, err)

	current, err := Assemble()
	require.NoError(t, err)
	require.NoError(t, current.Install(ctx, conn))
	with := func(steps ...string) Code {
		return Code{current.text, current.digest, slices.Concat(current.steps, steps)}
	}
	lead := func(code Code) error {
		leader, err := Claim(ctx, config, Term{Cluster: "c", Number: 1, Nodes: func() []Node { return nil }}, code)
		if err == nil {
			leader.Close()
		}
		return err
	}
	const added, filled = "ALTER TABLE freshet_private.leader ADD runs int DEFAULT 0;", "UPDATE freshet_private.leader SET runs = runs + 1;"

	require.NoError(t, with(added).Install(ctx, conn), "a follower leaves the catalog alone")
	require.Error(t, lead(with(added, "SELECT 1 / 0;")))
	require.NoError(t, lead(current), "a step that fails takes the others back")
	for _, code := range []Code{with(added), with(added, filled), with(added, filled)} {
		require.NoError(t, lead(code))
	}
	var runs int
	require.NoError(t, conn.QueryRow(ctx, "SELECT runs FROM freshet_private.leader").Scan(&runs))
	require.Equal(t, 1, runs)
	require.ErrorIs(t, lead(current), ErrNewerFormat)
}
