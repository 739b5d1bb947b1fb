package capture

import (
	"context"

	"freshet/engine/catalog"
)

// release ends the capture of what nothing consumes or DDL has broken.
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
