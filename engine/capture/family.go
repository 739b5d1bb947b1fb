package capture

import (
	"context"

	"freshet/engine/catalog"
)

// moves is what has yet to happen to a source's children; see 4_family.sql.
type moves struct {
	Leaving, Joining []int32
	Arriving         []struct {
		Table uint32
		Span  *string
	}
}

// Follow brings the sources of a stream table in step with their partitions, or those of all if it is zero.
func (c *Capture) Follow(ctx context.Context, table int32) error {
	c.building.RLock()
	defer c.building.RUnlock()
	var sources []int32
	err := c.leader.Call(ctx, catalog.Into(&sources), "SELECT freshet_private.families_to_follow(nullif($1, 0))", table)
	for _, source := range sources {
		if err == nil {
			err = c.followFamily(ctx, source)
		}
	}
	return err
}

func (c *Capture) followAll(ctx context.Context) error { return c.Follow(ctx, 0) }

func (c *Capture) followFamily(ctx context.Context, source int32) error {
	c.following.Lock()
	defer c.following.Unlock()
	for {
		var next moves
		err := c.leader.Call(ctx, catalog.Into(&next.Leaving, &next.Arriving, &next.Joining), "SELECT * FROM freshet_private.survey_family($1)", source)
		switch {
		case err != nil:
		case next.Leaving != nil:
			err = c.dismiss(ctx, next.Leaving)
		case next.Arriving != nil:
			err = c.admit(ctx, source, next)
		case next.Joining != nil:
			err = c.enrol(ctx, source, next.Joining)
		default:
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (c *Capture) admit(ctx context.Context, source int32, next moves) error {
	for _, child := range next.Arriving {
		if err := c.leader.Call(ctx, nil, "SELECT freshet_private.admit_child($1, $2::oid, $3::text::tstzrange)", source, child.Table, child.Span); err != nil {
			return err
		}
	}
	return nil
}

func (c *Capture) enrol(ctx context.Context, source int32, members []int32) error {
	if err := c.awaitWriters(ctx, source); err != nil {
		return err
	}
	return c.forEach(ctx, members, "SELECT freshet_private.enrol_child($1)")
}

func (c *Capture) dismiss(ctx context.Context, members []int32) error {
	if err := c.forEach(ctx, members, "SELECT freshet_private.dismiss_child($1)"); err != nil {
		return err
	}
	if err := c.reloadLayouts(ctx); err != nil {
		return err
	}
	return c.forEach(ctx, members, "SELECT freshet_private.forget_child($1)")
}

// forEach gives each member a transaction of its own, so that no lock is held while another is awaited.
func (c *Capture) forEach(ctx context.Context, members []int32, sql string) error {
	for _, member := range members {
		c.ExpectReader()
		if err := c.leader.Call(ctx, nil, sql, member); err != nil {
			return err
		}
	}
	return nil
}
