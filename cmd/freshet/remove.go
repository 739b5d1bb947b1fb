package main

import (
	"context"
	"fmt"

	"freshet/cluster"
)

type removeNodeCommand struct {
	Node          string `arg:"" help:"The --node-id of the node to remove. It may be running or gone."`
	Via           string `required:"" placeholder:"HOST:PORT" help:"The Raft address of any running node."`
	ClusterSecret string `required:"" placeholder:"TEXT" help:"The secret that the nodes share."`
}

func (c *removeNodeCommand) Run(ctx context.Context) error {
	if err := cluster.Remove(ctx, c.Via, c.ClusterSecret, c.Node); err != nil {
		return err
	}
	fmt.Printf("Node %s is no longer a member. If it is still running, stop it.\n", c.Node)
	return nil
}
