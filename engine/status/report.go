// Package status tells operators how Freshet is doing, and what a server lacks for it.
package status

import (
	"context"
	"embed"
	"time"

	"github.com/jackc/pgx/v5"
)

var (
	// SQL holds the health view.
	//
	//go:embed sql
	SQL embed.FS
	//go:embed report.sql
	reportSQL string
)

// Report is the state of a server's stream tables as one node sees it.
type Report struct {
	Version   string     `json:"version"`
	Leading   bool       `json:"leading"`
	Databases []Database `json:"databases"`
	// Unreachable names the databases that could not be asked.
	Unreachable []string `json:"unreachable"`
}

// Database is the part of a report for one database.
type Database struct {
	Name string `json:"name"`
	// Capture is nil unless some source is captured from WAL.
	Capture *struct {
		BehindBytes   float64 `json:"behind_bytes"`
		RetainedBytes float64 `json:"retained_bytes"`
	} `json:"capture"`
	Nodes []struct {
		ID       string    `json:"node_id"`
		Address  string    `json:"address"`
		Role     string    `json:"role"`
		LastSeen time.Time `json:"last_seen"`
	} `json:"nodes"`
	Findings    []Finding    `json:"findings"`
	Subscribers []Subscriber `json:"subscribers"`
	Pipelines   []struct {
		Name              string `json:"name"`
		Kind              string `json:"kind"`
		Schedule          string `json:"schedule"`
		Position          string `json:"position"`
		ConsecutiveErrors int    `json:"consecutive_errors"`
	} `json:"pipelines"`
	StreamTables []StreamTable `json:"stream_tables"`
}

// Finding is the result of one check. Fix is SQL, where some would help.
type Finding struct {
	Check    string `json:"check_name"`
	Severity string `json:"severity"`
	Detail   string `json:"detail"`
	Fix      string `json:"fix,omitempty"`
}

// Subscriber is a replication slot that may serve a stream table's publication.
type Subscriber struct {
	Slot     string `json:"slot"`
	LagBytes int64  `json:"lag_bytes"`
	Lagging  bool   `json:"lagging"`
}

// StreamTable is the part of a report for one table.
type StreamTable struct {
	Name              string   `json:"name"`
	Status            string   `json:"status"`
	Schedule          string   `json:"schedule"`
	Definition        string   `json:"definition"`
	PendingChanges    int64    `json:"pending_changes"`
	StalenessSeconds  float64  `json:"staleness_seconds"`
	ConsecutiveErrors int      `json:"consecutive_errors"`
	Error             string   `json:"error,omitempty"`
	Reads             []string `json:"reads"`
	// Refreshes has the latest last.
	Refreshes []Refresh `json:"refreshes"`
}

// Refresh is one that succeeded.
type Refresh struct {
	StartedAt  time.Time `json:"started_at"`
	DurationMS float64   `json:"duration_ms"`
	Changes    int64     `json:"changes"`
}

// Describe reports on a session's database, with so many refreshes of each table.
func Describe(ctx context.Context, conn *pgx.Conn, refreshes int) (database Database, err error) {
	err = conn.QueryRow(ctx, reportSQL, refreshes).Scan(&database)
	return database, err
}
