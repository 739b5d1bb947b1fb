package capture

import (
	"context"
	"time"

	"freshet/engine/catalog"
	"freshet/engine/wake"
)

// requestPause keeps a stream of statements from having the partitions looked at all the time.
const requestPause = 50 * time.Millisecond

// review releases what nothing consumes or DDL has broken, and follows the partitions of tables that nobody reads.
func (c *Capture) review(ctx context.Context) error {
	if err := c.release(ctx); err != nil {
		return err
	}
	return c.Follow(ctx, 0)
}

func (c *Capture) release(ctx context.Context) error {
	var sources []int32
	if err := c.leader.Call(ctx, catalog.Into(&sources), "SELECT freshet_private.sources_to_release()"); err != nil {
		return err
	}
	if len(sources) == 0 || !c.building.TryLock() {
		return nil
	}
	defer c.building.Unlock()
	c.setup.Lock()
	defer c.setup.Unlock()
	for _, source := range sources {
		var err error
		for more := true; more && err == nil; {
			err = c.leader.Call(ctx, catalog.Into(&more), "SELECT freshet_private.release_source($1)", source)
		}
		if err != nil && !catalog.IsTransient(err) {
			return err
		}
	}
	return c.loadLayouts(ctx)
}

// ExpectRefresh says that a client may be about to wait for some source's partitions to be followed.
func (c *Capture) ExpectRefresh() { c.followDue.Send() }

// followOnRequest leaves failures to the next review.
func (c *Capture) followOnRequest(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-c.followDue:
		}
		_ = c.Follow(ctx, 0)
		_ = wake.After(ctx, requestPause)
	}
}
