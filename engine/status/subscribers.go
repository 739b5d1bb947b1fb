package status

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"freshet/engine/catalog"
)

const subscriberInterval = 2 * time.Second

// WatchSubscribers logs each subscriber that falls more than limit bytes behind, and each that recovers.
func WatchSubscribers(ctx context.Context, leader *catalog.Leader, limit int64, log *slog.Logger) error {
	if err := leader.Call(ctx, nil, "UPDATE freshet_private.leader SET subscriber_lag_limit = $1", limit); err != nil {
		return err
	}
	var known []string
	look := func(ctx context.Context) error {
		var lagging []string
		if err := leader.Pool.QueryRow(ctx, "SELECT array_agg(slot::text) FROM freshet_private.subscribers WHERE lagging").Scan(&lagging); err != nil {
			return err
		}
		for _, slot := range slices.Concat(lagging, known) {
			if !slices.Contains(known, slot) {
				log.Warn("a subscriber lags, and Postgres keeps WAL for it; resume it or drop its slot", "slot", slot, "limit_bytes", limit)
			} else if !slices.Contains(lagging, slot) {
				log.Info("a subscriber no longer lags", "slot", slot)
			}
		}
		known = lagging
		return nil
	}
	return leader.Repeat(ctx, log, catalog.Chore{Name: "look at subscribers", Run: look, Interval: subscriberInterval, Restless: true})
}
