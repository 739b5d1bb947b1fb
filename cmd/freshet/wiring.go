package main

import (
	"context"

	"freshet/cluster"
	"freshet/engine"
	"freshet/engine/catalog"
	"freshet/proxy"
)

// database fits the engine's handle to the proxy's interface.
type database struct{ *engine.Handle }

func (d database) NoteFallback(_, _ string) {}
func (d database) Names() proxy.Names { return d.Handle.Names() }

// work fits the engine to the cluster's interface.
type work struct{ *engine.Engine }

func (w work) Hear(hint cluster.Hint) { w.Engine.Hear(hint.Database, hint.Table) }

func (w work) Lead(ctx context.Context, term cluster.Term) {
	w.Engine.Lead(ctx, catalog.Term{Cluster: term.Cluster, Number: term.Number, Nodes: func() (nodes []catalog.Node) {
		for _, member := range term.Members() {
			nodes = append(nodes, catalog.Node(member))
		}
		return nodes
	}})
}
