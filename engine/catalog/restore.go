package catalog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet/engine/wake"
)

// restorePause is long enough for what psql restores after the policies.
const restorePause = time.Second

// awaitRestore lets a restore finish. Publications and grants come after the policy that Inspect looks for, and with several
// jobs indexes and triggers can too. Until a stream table has been rebuilt, the OIDs in its row are those of the dumped database.
func awaitRestore(ctx context.Context, conn *pgx.Conn) error {
	for {
		var restored, running bool
		err := conn.QueryRow(ctx, `SELECT bool_and(watched_relations[1] <> relation::oid) IS TRUE,
			EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pg_restore')
			FROM freshet_private.stream_tables`).Scan(&restored, &running)
		if err != nil || !restored {
			return err
		}
		if err := wake.After(ctx, restorePause); err != nil || !running {
			return err
		}
	}
}
