package main

import (
	"context"

	"freshet/cluster"
	"freshet/cmd/freshet/web"
	"freshet/engine"
	"freshet/engine/catalog"
	"freshet/proxy"
)

// database fits the engine's handle to the proxy's interface.
type database struct {
	*engine.Handle
	name    string
	metrics *web.Metrics
}

func (d database) NoteFallback(table, cause string) { d.metrics.CountFallback(d.name, table, cause) }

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
